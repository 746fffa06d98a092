#pragma once

#include "autotuner/measure/runner/folder_format.h"
#include "backends/link/shared_library.h"
#include "halograd/program_table.h"
#include "support/process.h"

namespace halograd::tuning {

/// A step's code from a folder of trials, with first values that come from `values`, which must outlive it.
class StepLibrary {
public:
  /// With `apart`, each of a GPU's kernels has its own launches.
  StepLibrary(const std::filesystem::path& file, const folder::Values& values, bool apart = false);
  StepLibrary(const StepLibrary&) = delete;
  StepLibrary& operator=(const StepLibrary&) = delete;

  const halograd_program& program() const { return program_; }

private:
  void read(int tensor, std::int64_t offset, std::span<std::byte> out) const;

  const folder::Values& values_;
  TemporaryFolder work_;
  SharedLibrary library_;
  halograd_program program_{};
};

} // namespace halograd::tuning
