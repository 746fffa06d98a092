#pragma once

// Tuning by the cost model alone.

#include "autotuner/search/plan_search.h"

namespace halograd::tuning {

/// The seconds that the model predicts for each of the plan's kernels in one call of an entry point.
std::vector<double> predicted_seconds(const backend::Plan& plan, int entry,
                                      const std::vector<backend::Schedule>& schedules, Guide& guide);

/// An entry point's predicted time with the plan's decisions, over that with their preferred values.
double predicted_plan_ratio(const backend::Plan& plan, int entry, Guide& guide);

/// Stores the values of the plan's decisions that are likely to be faster, and worth their memory. It leaves alone a
/// decision that has been timed. `plan` is as for `search_plan`. Returns how many it changed, or nothing for a plan
/// that has measured schedules, which a change could strand.
std::optional<int> choose_plan_unmeasured(backend::Plan& plan, const MakePlan& make, int entry, Guide& guide,
                                          Database& database, const PlanSearchOptions& options);

/// Stores the guide's choice as the prediction for each kernel of an entry point that has no measured one, the slowest
/// first. `only` is as in `TuneOptions`. Returns how many it had to stop short of.
int choose_unmeasured(const backend::Plan& plan, int entry, Guide& guide, Database& database, const std::set<int>& only,
                      const std::function<bool()>& must_stop);

} // namespace halograd::tuning
