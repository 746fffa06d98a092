#pragma once

#include <filesystem>
#include <functional>

#include "autotuner/corpus/family.h"
#include "backends/target.h"

namespace halograd::tuning {

struct CollectReport {
  int kernels = 0;          ///< that the database has records of, from earlier runs too
  std::size_t records = 0;  ///< likewise
  std::size_t measured = 0; ///< in this run
};

struct CollectOptions {
  int kernels = 0;
  std::uint64_t seed = 0;
  /// Of the large family, only kernels that take milliseconds or overflow the caches are taken. Of the sparse one,
  /// only those that handle ids.
  Family family = Family::Dense;
  std::function<bool()> must_stop = [] { return false; };
  std::function<void(const CollectReport&)> progress = [](const CollectReport&) {};
};

/// This machine's own target, and each narrower x86 vector width that it runs.
std::vector<backend::Target> target_configurations(int threads);

/// Draws kernels from the family of models and measures a pool of schedules for each, with one thread and with a
/// target's own number. Models take turns among the targets. Kernels that the database has are skipped, so a run
/// that was stopped goes on where it was.
CollectReport collect(const std::filesystem::path& database, const std::vector<backend::Target>& targets,
                      const CollectOptions& options);

} // namespace halograd::tuning
