#pragma once

// Tuning by the cost model alone.

#include "autotuner/search/plan_search.h"

namespace halograd::tuning {

/// The seconds that the model predicts for each of the plan's kernels in one call of an entry point.
std::vector<double> predicted_seconds(const backend::Plan& plan, int entry,
                                      const std::vector<backend::Schedule>& schedules, Guide& guide);

struct PlanPrediction {
  int changed = 0;  ///< decisions
  double ratio = 1; ///< the step's time with those, over that without
};

/// Stores the values of the plan's decisions that are likely to be faster, and worth their memory. It leaves alone a
/// decision that has been timed, and a plan that has measured schedules. `plan` is as for `search_plan`.
PlanPrediction choose_plan_unmeasured(backend::Plan& plan, const MakePlan& make, int entry, Guide& guide,
                                      Database& database, const PlanSearchOptions& options);

/// Stores the guide's choice as the prediction for each kernel of an entry point that has no measured one, the slowest
/// first. `only` is as in `TuneOptions`. Returns how many it had to stop short of.
int choose_unmeasured(const backend::Plan& plan, int entry, Guide& guide, Database& database, const std::set<int>& only,
                      const std::function<bool()>& must_stop);

} // namespace halograd::tuning
