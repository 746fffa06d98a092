#pragma once

#include "autotuner/database.h"
#include "autotuner/runner_client.h"

namespace halograd::tuning {

struct SurveyOptions {
  std::size_t random_schedules;
  std::size_t schedules; ///< in all; a search without the model finds the rest
  bool repeat = false;   ///< times each schedule twice, independently, to show the noise
  std::uint64_t seed = 0;
  std::function<bool()> must_stop;
};

/// Measures a pool of schedules of one kernel for each of `targets`, which differ only in their threads. Compiling
/// takes most of the time, so each schedule is measured on all of them. Nothing if it had to stop.
std::optional<std::vector<std::vector<Measurement>>> survey(const backend::Kernel& kernel,
                                                            const std::vector<backend::Target>& targets,
                                                            const protocol::Case& test, Runner& runner,
                                                            const SurveyOptions& options);

} // namespace halograd::tuning
