#pragma once

#include "autotuner/measure/step_timer.h"
#include "autotuner/search/guide.h"

namespace halograd::tuning {

/// A step that runs on made-up inputs with a number of threads.
struct RunningStep {
  RunningStep(const backend::Executable& defaults, backend::Target own_target, const RandomBatch& batch, int entry);

  backend::Target target;
  StepTimer timer;
};

struct SurveyOptions {
  /// Large pools, mostly of random schedules, in which each is timed twice to show the noise.
  bool for_tests = false;
  Guide* guide = nullptr; ///< without one, evolution proposes
  std::uint64_t seed = 0;
  std::function<bool()> must_stop;
};

/// The measurements of each kernel that was asked for.
using Survey = std::vector<std::vector<Measurement>>;

/// Measures a pool of schedules for each of these kernels, inside their step. Compiling takes most of the time, so the
/// schedules that are found for the first of `steps` are timed on the others too, which have fewer threads. Returns a
/// survey for each, or none if it had to stop.
std::vector<Survey> survey(const backend::Executable& defaults, const std::vector<int>& kernels,
                           std::span<RunningStep> steps, const SurveyOptions& options);

} // namespace halograd::tuning
