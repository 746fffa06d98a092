#pragma once

#include <filesystem>

#include "backends/export/weights_file.h"
#include "backends/link/program_table.h"
#include "backends/target/target.h"

namespace halograd::backend {

// The parts of halograd that run on users' machines. For another architecture they are compiled from the sources that
// ship with the command.

enum class Threading : std::uint8_t { OneTbb, None };

/// The runtime's archive. One for another architecture is built once, into the cache.
std::filesystem::path runtime_archive(const Target& target, Threading threading);

/// Builds a halograd-runner that needs only the C++ library, and oneTBB if it has threads.
void write_runner(const Target& target, Threading threading, const std::filesystem::path& file);

/// A step as it is compiled for one target.
struct Variant {
  Plan plan;
  std::vector<Schedule> schedules;
  Target target;
};

/// Where a library has its first values. By size, those of more than 64 MiB go to a file.
enum class WeightsPlace : std::uint8_t { BySize, Library, File };

struct Library {
  std::vector<std::filesystem::path> files;
  std::int64_t arena_bytes; ///< the largest of the variants'
  std::int64_t memory_bytes;
  std::filesystem::path weights_file; ///< empty if the weights are in the archive
};

/// Writes libNAME.a, NAME.h, any NAME.weights and the runtime's headers into `folder`. The archive holds the runtime
/// too, so an app needs at most oneTBB besides. An instance takes the most demanding variant that its processor can
/// run. An empty `name` means the step's.
Library write_library(std::vector<Variant> variants, const std::filesystem::path& folder, const std::string& name = {},
                      Threading threading = Threading::OneTbb, WeightsPlace place = WeightsPlace::BySize);

/// The same code without the runtime or first values, as a shared library that defines `halograd_program step_program`.
/// For a GPU, that one's `otherwise` has each kernel in launches of its own.
void write_loadable(const Plan& plan, const std::vector<Schedule>& schedules, const Target& target,
                    const std::filesystem::path& file);

/// The parts of a library that are text. `name` is an identifier.
std::string header_source(const halograd_program& program, const std::string& name, Threading threading);
/// Whether any release's `header_source` wrote this text.
bool is_generated_header(std::string_view text);
/// Each table points to the next as its fallback, for a processor that cannot run it.
/// `weights` has been written to `weights_path`, unless that is empty. Numbers are no C text: the source includes files
/// of them, which this writes into `work`.
std::string table_source(const std::vector<ProgramTable>& tables, const std::string& name, const WeightsFile& weights,
                         const std::filesystem::path& weights_path, bool embeds_weights,
                         const std::filesystem::path& work);

} // namespace halograd::backend
