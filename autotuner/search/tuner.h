#pragma once

#include <cmath>

#include "autotuner/measure/candidates.h"
#include "autotuner/measure/step_timer.h"
#include "autotuner/search/guide.h"
#include "autotuner/store/database.h"

namespace halograd::tuning {

class Bench;

struct TuneReport {
  int measured = 0; ///< in this run
  int rejected = 0; ///< of those, the ones that were wrong, crashed or hung
  double default_step_seconds = 0;
  double step_seconds = 0;
  double fraction_done = 0; ///< of the trials, if they are limited
  int plans_tried = 0;
  int plans_kept = 0;
  double plan_step_seconds = 0; ///< with the plan's tuned decisions, and default schedules
};

struct TuneOptions {
  double deadline = INFINITY; ///< on the clock of `now()`
  std::optional<int> trials;  ///< measurements for each kernel, counting those in the database
  std::uint64_t seed = 0;
  std::function<bool()> interrupted = [] { return false; };
  std::function<void(const TuneReport&)> progress = [](const TuneReport&) {};
  /// Makes a candidate's code, or throws.
  std::function<decltype(backend::compile_kernel)> compile = backend::compile_kernel;
  double shortest_timeout = 3; ///< seconds that a candidate gets, however quick the kernel
  Guide* guide = nullptr;      ///< without one, the search is evolution on measurements alone
  std::set<int> only;          ///< the kernels to search, by their numbers in the plan. None stands for all
};

/// Searches schedules for the kernels of one entry point, giving each time in proportion to its share of the
/// step. Candidates are compiled in parallel, then checked and timed alone in the bench's runners. A promising one
/// replaces the incumbent only if the bench judges it better. The bench starts from the database's schedules.
TuneReport tune(const backend::Plan& plan, int entry, const backend::Target& target, Bench& bench, Database& database,
                const TuneOptions& options);

/// The same on this machine. `defaults` is the plan under its default schedules.
TuneReport tune(const backend::Executable& defaults, int entry, const backend::Target& target, StepTimer& timer,
                Database& database, const TuneOptions& options);

/// How many candidates the search compiles and times before it learns from them.
inline constexpr std::size_t round_size = 8;

/// New schedules; fewer than `wanted` if the space is about used up. Evolution proposes those that a guide does not.
std::vector<Candidate> propose_round(const backend::Kernel& kernel, Evolution& evolution,
                                     const backend::Schedule& incumbent, Guide* guide, std::size_t wanted);

} // namespace halograd::tuning
