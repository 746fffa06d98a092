#pragma once

#include <filesystem>

#include "autotuner/measure/runner/step_library.h"
#include "backends/runtime/instance.h"

namespace halograd::tuning {

/// A step of a folder of exported trials, with its code for the GPU and for the processor.
class LoadedStep {
public:
  /// Only with `apart` can it give `operands`, and only without does it run as a library would.
  LoadedStep(const std::filesystem::path& folder, const folder::Manifest& manifest, std::size_t number, bool apart);

  /// Runs each batch on the GPU and on the CPU, from the same weights. Reports how far apart they end, and whether that
  /// is within tolerance.
  nlohmann::ordered_json check();
  /// The microseconds of a call: waiting for its outputs, only queued, and without a graph.
  nlohmann::ordered_json time();
  /// The contents of the buffers that an action reads.
  std::string operands(int action, const std::vector<protocol::Buffer>& buffers);

private:
  using Outputs = std::vector<std::vector<std::byte>>;

  const halograd_entry& entry() const { return program_.entries[step_.entry]; }
  Outputs make_outputs() const;
  void call(runtime::Instance& instance, std::size_t batch, Outputs* outputs) const;
  double median_call(runtime::Instance& instance, bool waits) const;

  const folder::Step& step_;
  std::uint64_t seed_;
  std::filesystem::path reference_file_;
  folder::Values values_;
  StepLibrary library_;
  const halograd_program& program_;
  runtime::Pages inputs_;
  std::vector<std::vector<const void*>> batches_;
  runtime::Instance instance_;
};

/// Checks and times each step of a folder of exported trials on the GPU, then measures their candidates for up to
/// `seconds` in all. It goes on from the results of an earlier run. Returns false if a step failed its check.
bool run_folder(const std::filesystem::path& folder, double seconds);

/// What `run_folder` does in a process of its own for each step: first its check and its times, and later, with
/// `measures`, its candidates. It writes its part of the report to `result`.
void run_step(const std::filesystem::path& folder, std::size_t number, bool measures, double seconds,
              const std::filesystem::path& result);

/// Copies this program into bin/, and the libraries that it needs beyond those of C and C++ into lib/.
void install_runner(const std::filesystem::path& folder);

} // namespace halograd::tuning
