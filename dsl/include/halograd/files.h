#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace halograd {

/// Both throw an Error that names the file and the cause.
std::string read_file(const std::filesystem::path& path);
/// Replaces the file in one move, so that a reader or a kill never meets half of it.
void write_file(const std::filesystem::path& path, std::string_view bytes);

} // namespace halograd
