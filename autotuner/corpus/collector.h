#pragma once

#include <filesystem>
#include <functional>

#include "autotuner/corpus/family.h"
#include "backends/target/target.h"
#include "costmodel/network/cost_model.h"

namespace halograd::tuning {

struct CollectReport {
  int kernels = 0;          ///< those with records in the database, counting earlier runs
  std::size_t records = 0;  ///< counting earlier runs too
  std::size_t measured = 0; ///< in this run
  int plan_trials = 0;      ///< in this run
};

struct CollectOptions {
  int kernels = 0;
  std::uint64_t seed = 0;
  Family family = Family::Dense;    ///< from the sparse family it takes only kernels that handle ids
  bool for_tests = false;           ///< as in `SurveyOptions`
  cost::CostModel* guide = nullptr; ///< proposes most schedules, so that a model can learn from its own mistakes
  std::function<bool()> must_stop = [] { return false; };
  std::function<void(const CollectReport&)> progress = [](const CollectReport&) {};
};

/// This machine's own target, and each narrower x86 vector width that it runs.
std::vector<backend::Target> target_configurations(int threads);

/// Draws steps from the family. For some kernels of each, it measures a pool of schedules with the target's threads and
/// with fewer, and it times some changes of the step's plan. Kernels that the database has are skipped, so a stopped
/// run resumes.
CollectReport collect(const std::filesystem::path& database, const std::vector<backend::Target>& targets,
                      const CollectOptions& options);

} // namespace halograd::tuning
