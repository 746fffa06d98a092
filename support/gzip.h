#pragma once

#include <filesystem>
#include <string>

namespace halograd {

inline constexpr std::size_t largest_unzipped = std::size_t{2} << 30;

/// The contents of a file that may be gzipped. Errors name the file.
std::string read_unzipped(const std::filesystem::path& path);
std::string zipped(const std::string& text);
/// Writes a file, gzipped if its name ends in .gz.
void write_text(const std::filesystem::path& path, const std::string& text);

} // namespace halograd
