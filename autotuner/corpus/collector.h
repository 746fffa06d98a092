#pragma once

#include <filesystem>
#include <functional>

#include "autotuner/measure/runner_client.h"
#include "autotuner/store/database.h"
#include "backends/target/target.h"
#include "halograd/step.h"

namespace halograd::tuning {

enum class Family : std::uint8_t {
  Dense, ///< dense, convolutional, attention and recurrent models
  Large, ///< the same, with sizes at the top of their ranges
  Sparse ///< recommenders, and decoders with a reduced vocabulary
};

/// Training step number `number` of an endless family, with sizes, activations, norms, losses and optimizers drawn
/// from the seed.
Step family_member(std::uint64_t seed, std::uint64_t number, Family family = Family::Dense);

struct CollectReport {
  int kernels = 0;          ///< those with records in the database, counting earlier runs
  std::size_t records = 0;  ///< counting earlier runs too
  std::size_t measured = 0; ///< in this run
};

struct CollectOptions {
  int kernels = 0;
  std::uint64_t seed = 0;
  /// From the large family it takes only kernels that run for milliseconds or overflow the caches, and from the sparse
  /// family only those that handle ids.
  Family family = Family::Dense;
  std::function<bool()> must_stop = [] { return false; };
  std::function<void(const CollectReport&)> progress = [](const CollectReport&) {};
};

/// This machine's own target, and each narrower x86 vector width that it runs.
std::vector<backend::Target> target_configurations(int threads);

/// Draws kernels from the family of networks, and measures a pool of schedules for each: with one thread, and with the
/// target's thread count. Kernels that the database has are skipped, so a stopped run resumes.
CollectReport collect(const std::filesystem::path& database, const std::vector<backend::Target>& targets,
                      const CollectOptions& options);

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
