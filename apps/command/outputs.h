#pragma once

// Making sure that what a command writes destroys nothing.

#include <string_view>

#include "apps/command/commands.h"

namespace halograd::command {

/// The input of which a command writes a newer version.
enum class Renews : std::uint8_t { Nothing, Database, Step, Checkpoint, CostModel };

/// Fails if an output is also an input or another output, by any name or link.
void check_outputs(const Options& options, Renews renews);

/// Whether both names lead to one regular file, or would if it were made.
bool is_same_file(const std::string& a, const std::string& b);

/// Puts these bytes beside `path`, with its mode, as "PATH.kept-N". Returns that name, and whether the file is new: an
/// equal one that is there already will do.
std::pair<std::string, bool> keep_beside(const std::string& path, std::string_view bytes);

/// Makes a folder and those above it, or fails with the cause.
void make_folder(const std::string& path);
/// Fails now if a file could not be written there later.
void check_writable(const std::string& path);

} // namespace halograd::command
