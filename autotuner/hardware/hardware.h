#pragma once

// Hardware tokens: a machine as numbers and words, for the cost model.

#include <filesystem>

#include "backends/target/target.h"
#include "costmodel/records/records.h"

namespace halograd::tuning {

inline constexpr int most_threads = 4096;

struct Hardware {
  backend::Target target;
  cost::Fields fields;
};

/// Whether this process can take the target's timings.
inline bool can_measure(const backend::Target& target) { return target.at_hand && target.runs_here; }

/// What is known without running anything: the instruction set, vectors, registers and threads, and for this
/// machine its name and caches. For a GPU, what its driver says.
cost::Fields describe_hardware(const backend::Target& target);
/// The same with "gflops" and "memory_gbps" from two short runs of generated code, if the target can be measured.
cost::Fields probe_hardware(const backend::Target& target);

/// Different virtual machines report the same processor string, and their timings must not mix. Returns `processor`
/// if `hardware` agrees with the `known` machine of that name in every field that does not vary between runs, and
/// otherwise `processor` with a digest of those fields.
std::string distinct_processor(const std::string& processor, const cost::Fields& hardware, const cost::Fields& known);

/// Rebuilds the target that stored timings were taken on. It is `at_hand` only if it is this machine.
backend::Target filed_target(const std::string& halide, int threads, const std::string& processor,
                             const cost::Fields& hardware);

/// The file of `halograd hardware`.
std::string hardware_text(const Hardware& hardware);
Hardware parse_hardware(const std::string& text);
/// `path` may also be the name of a file that comes with halograd, such as "cortex-a76".
Hardware read_hardware(const std::filesystem::path& path);

// What halograd's own code reaches on this machine, with all of a target's threads.

/// Operations a second, in a matrix product with so many rows for each thread, whose other factor stays in cache.
double probe_flops(const backend::Target& target, int rows);
/// Bytes a second, read and written, in an array of this size.
double probe_bandwidth(const backend::Target& target, double bytes);

} // namespace halograd::tuning
