#pragma once

// Tuning for a GPU that is elsewhere: candidates go there in a folder that needs nothing of halograd, and come back
// with their times.

#include "autotuner/measure/runner/folder_format.h"
#include "autotuner/search/tuner.h"

namespace halograd::tuning {

struct ExportOptions {
  std::size_t steps = 1; ///< how many will be added; they divide the folder's size among them
  int trials = 0;        ///< for each kernel, counting those in the database
  std::uint64_t seed = 0;
  Guide* guide = nullptr;
  std::function<void(int candidates)> progress = [](int) {};
  std::int64_t most_bytes = 48'000'000;
  std::string appended; ///< if not empty, the folder's steps stay, and the one that is added gets this name
};

struct ExportReport {
  int kernels = 0;
  int candidates = 0;
  int left_out = 0; ///< kernels that there was no room for
  std::int64_t bytes = 0;
};

class TrialExport {
public:
  /// The folder must be new or empty, or an earlier export without results.
  TrialExport(std::filesystem::path folder, const backend::Target& target, const Database& database,
              ExportOptions options);

  /// `plan` is the program's for the target, with just this entry point.
  void add_step(const ir::Program& program, const backend::Plan& plan, const std::string& entry,
                const std::vector<runtime::Batch>& batches);
  ExportReport finish();

private:
  void check_folder() const;
  void write_code(const backend::Plan& plan, const std::vector<backend::Schedule>& schedules,
                  const backend::Target& target, const char* part) const;
  int write_inputs(const ir::EntryPoint& entry, const std::vector<runtime::Batch>& batches) const;
  folder::Trials trials_for(const backend::Kernel& kernel, const backend::Schedule& incumbent) const;
  std::int64_t size() const;

  std::filesystem::path folder_;
  const backend::Target& target_;
  const Database& database_;
  ExportOptions options_;
  folder::Manifest manifest_;
  ExportReport report_;
};

struct ImportedTrials {
  std::string processor;
  int measured = 0; ///< that were new to the database
  int rejected = 0; ///< among all the results
  int kernels = 0;
  double default_seconds = 0; ///< of those kernels in one call of each step
  double seconds = 0;
};

/// Adds a folder's results to the database, and chooses each kernel's fastest schedule if it is clearly so.
ImportedTrials import_trials(const std::filesystem::path& folder, const std::filesystem::path& database);

} // namespace halograd::tuning
