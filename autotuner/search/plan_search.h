#pragma once

#include "autotuner/search/tuner.h"

namespace halograd::tuning {

struct PlanSearchOptions {
  double deadline = INFINITY; ///< on the clock of `now()`
  std::optional<int> trials;  ///< the changes to try, counting those in the database
  /// As a share of the step. A smaller gain is not worth the schedules that the new kernels lack.
  double least_gain = 0.002;
  /// A change must save this much time, in percent, for each percent of memory that it adds.
  double price_of_memory = 0.5;
  std::function<bool()> interrupted = [] { return false; };
  std::function<void(int tried, int kept)> progress = [](int, int) {};
  Guide* guide = nullptr; ///< says which changes to try first. Without one, their subjects' work does

  /// The share of the step that a change of the plan must save to be worth its memory.
  double gain_needed(const backend::Plan& before, const backend::Plan& after) const;
};

struct PlanSearchReport {
  int tried = 0; ///< in this run
  int kept = 0;
};

using MakePlan = std::function<backend::Plan(const backend::PlanChooser&)>;

/// Changes the plan's decisions one at a time, the weightiest first, and keeps the changes that make the entry point
/// faster. Both plans are timed in turns, as whole steps under the database's schedules. A slow step tries several
/// changes at once, and each is then judged by the time of the kernels that it replaces. `plan` must be the one that
/// `make` gives under the database's decisions, and is so afterwards.
PlanSearchReport search_plan(backend::Plan& plan, const MakePlan& make, int entry, const backend::Target& target,
                             StepTimer& timer, Database& database, const PlanSearchOptions& options);

/// Times changes of the plan against it and stores them, for the cost model to learn from. It draws them at random, the
/// weightiest most often, and keeps none. Returns how many it timed.
int survey_plan(const backend::Plan& plan, const MakePlan& make, const backend::Target& target, StepTimer& timer,
                Database& database, const PlanSearchOptions& options);

} // namespace halograd::tuning
