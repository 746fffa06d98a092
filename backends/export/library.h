#pragma once

#include <filesystem>

#include "backends/export/weights_file.h"
#include "backends/link/program_table.h"
#include "backends/target/target.h"

namespace halograd::backend {

// The parts of halograd that run on users' machines. For another architecture or system they are compiled from the
// sources that ship with the command.

/// Where a runtime's threads come from, unless the app supplies a pool.
enum class Threading : std::uint8_t { OneTbb, Own, None };

/// What a runtime for this target has, when `threading` is asked for.
Threading threading_for(const Target& target, Threading threading);
/// The runtime's archive, for Linux. One for another architecture is built once, into the cache.
std::filesystem::path runtime_archive(const Target& target, Threading threading);
/// The runtime for a CPU of the target's system, with threads of its own, as one file of C++.
std::string runtime_source(const Target& target);

/// Builds a halograd-runner that needs only the C++ library, and oneTBB if its threads come from there.
void write_runner(const Target& target, Threading threading, const std::filesystem::path& file);

/// A step as it is compiled for one target.
struct Variant {
  Plan plan;
  std::vector<Schedule> schedules;
  Target target;
};

/// Where a library has its first values. By size, those of more than 64 MiB go to a file.
enum class WeightsPlace : std::uint8_t { BySize, Library, File };

struct LibraryOptions {
  std::string name; ///< empty for the step's
  Threading threading = Threading::OneTbb;
  WeightsPlace weights = WeightsPlace::BySize;
  bool is_shared = false;
  bool is_project = false; ///< the app's toolchain builds all but the kernels. That is so for any system but Linux
};

struct Library {
  std::vector<std::filesystem::path> files; ///< the first is what an app builds with
  std::filesystem::path header;
  std::int64_t arena_bytes; ///< the largest of the variants'
  std::int64_t memory_bytes;
  std::filesystem::path weights_file;          ///< empty if the weights are in the archive
  std::vector<std::filesystem::path> outdated; ///< other forms of this library, which the folder still holds
};

/// Writes NAME.h, any NAME.weights and the runtime's headers into `folder`, with either libNAME.a, which holds the
/// runtime too, or a CMake project. An instance takes the most demanding variant that its processor can run.
Library write_library(std::vector<Variant> variants, const std::filesystem::path& folder, LibraryOptions options = {});

/// The same code without the runtime or first values, as a shared library that defines `halograd_program step_program`.
/// For a GPU, that one's `otherwise` has each kernel in launches of its own.
void write_loadable(const Plan& plan, const std::vector<Schedule>& schedules, const Target& target,
                    const std::filesystem::path& file);

// The parts of a library that are text. `name` is an identifier.

/// The typed functions of a library.
struct Interface {
  std::string header;
  std::string definitions;            ///< in C, to follow `TableSource::text`
  std::vector<std::string> functions; ///< their names
};
Interface interface_of(const halograd_program& program, const Target& target, const LibraryOptions& options);
/// Whether any release wrote this text as a part of a library.
bool is_generated(std::string_view text);

struct TableSource {
  std::string text;
  std::string literals; ///< the bytes of `literals_symbol`. Numbers are no C text
};
inline std::string literals_symbol(const std::string& name) { return "halograd_literals_of_" + name; }
inline std::string weights_symbol(const std::string& name) { return "halograd_weights_of_" + name; }

/// Each table points to the next as its fallback, for a processor that cannot run it. The first values are at
/// `weights_symbol` if they are embedded, and otherwise at `weights_path`, unless that is empty.
TableSource table_source(const std::vector<ProgramTable>& tables, const std::string& name, const WeightsFile& weights,
                         const std::filesystem::path& weights_path, bool embeds_weights);

} // namespace halograd::backend
