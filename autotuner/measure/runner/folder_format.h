#pragma once

// The files in a folder of exported trials. docs/reference/formats.md describes them.

#include <filesystem>

#include <fmt/core.h>

#include "autotuner/measure/runner/protocol.h"
#include "halograd/error.h"
#include "support/digest.h"
#include "support/files.h"
#include "support/strict_json.h"

namespace halograd::tuning::folder {

inline constexpr int version = 2;
inline constexpr int most_batches = 3; ///< of a step's inputs
inline constexpr const char* manifest_file = "trials.json";
inline constexpr const char* results_file = "results.jsonl";
inline constexpr const char* report_file = "report.json";

/// `record` is a tuning record that lacks only the hardware and the result.
struct Candidate { // NOLINT(bugprone-exception-escape): destroying JSON may allocate
  nlohmann::json record;
  protocol::Program program;
};

/// The candidates of one kernel, stored in one file. The first is the default schedule, which the others must agree
/// with.
struct Trials {
  std::vector<protocol::Buffer> buffers;
  std::vector<Candidate> candidates;
};

struct Kernel {
  std::string digest; ///< of its text
  int action;         ///< the first in the step that runs it
  int uses;           ///< in one call
};

struct Step {
  std::string name;
  int entry;
  int batches;
  std::string digest;          ///< of its files
  std::vector<Kernel> kernels; ///< the slowest first
};

struct Manifest {
  int version;
  std::string target;
  std::uint64_t seed;
  std::vector<Step> steps;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Candidate, record, program)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trials, buffers, candidates)
HALOGRAD_JSON_FIELDS(Kernel, digest, action, uses)
HALOGRAD_JSON_FIELDS(Step, name, entry, batches, digest, kernels)
HALOGRAD_JSON_FIELDS(Manifest, version, target, seed, steps)

/// A tensor's first value, or for large weights a sample of its elements from which the GPU machine draws them all.
struct FirstValue {
  nlohmann::json::binary_t elements;
  bool is_sample;
};

/// What a step needs beside its code and its inputs, stored as CBOR.
struct Values {
  std::map<std::string, FirstValue> tensors;
  double noise; ///< the relative error that the GPU's precision adds to a product
};

inline void to_json(nlohmann::json& file, const FirstValue& value) { file = {value.is_sample, value.elements}; }
inline void from_json(const nlohmann::json& file, FirstValue& value) { value = {file.at(1).get_binary(), file.at(0)}; }
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Values, tensors, noise)

inline constexpr std::array step_parts = {"gpu.so.gz", "cpu.so.gz", "values.gz", "inputs"};

/// `part` is one of `step_parts`.
inline std::string step_file(std::size_t step, const char* part) { return fmt::format("steps/{}.{}", step, part); }
inline std::string trials_file(const Kernel& kernel) { return fmt::format("kernels/{}.json.gz", kernel.digest); }

/// A digest of a step's files, checked before loading them: a truncated shared library would crash the loader.
inline std::string digest_of_step(const std::filesystem::path& folder, std::size_t step) {
  std::string digests;
  for (const char* part : step_parts) digests += digest(read_file(folder / step_file(step, part)));
  return digest(digests);
}

/// The text of the results. A last line that a killed run left incomplete is first removed from the file.
inline std::string finished_results(const std::filesystem::path& folder, const auto& read) {
  const std::filesystem::path path = folder / results_file;
  std::string text = std::filesystem::exists(path) ? read(path) : "";
  const std::size_t last = text.find_last_of("\r\n") + 1;
  if (last == text.size()) return text;
  nlohmann::json::accept(text.substr(last)) ? text.push_back('\n') : text.resize(last);
  write_file(path, text);
  return text;
}

inline Manifest read_manifest(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / manifest_file;
  if (!std::filesystem::exists(path))
    throw Error(
        fmt::format("{}: this is no folder from --export-trials; it has no {}", folder.string(), manifest_file));
  try {
    const StrictJson file = StrictJson::parse(read_file(path));
    // Version 1 differs only in its steps' files, which nothing reads but the folder's own runner.
    if (file.at("version") != 1 && file.at("version") != version) {
      throw Error(fmt::format("{}: it has version {}, and this halograd reads up to version {}", path.string(),
                              file.at("version").dump(), version));
    }
    return file;
  } catch (const nlohmann::json::exception& error) {
    throw Error(fmt::format("{}: it is damaged: {}", path.string(), error.what()));
  }
}

} // namespace halograd::tuning::folder
