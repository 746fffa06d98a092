#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace halograd {

/// Both throw an Error that names the file and the cause.
std::string read_file(const std::filesystem::path& path);
/// Replaces the file in one move, so that a reader or a kill never meets half of it.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// The bytes of the text file `path`, without a byte-order mark and converted to UTF-8 if that mark says UTF-16.
std::string decode_text(std::string bytes, const std::filesystem::path& path);
/// Visits each line without its ending, which is LF, CRLF or CR, and with its number from 1.
void for_each_line(std::string_view text, const std::function<void(std::string_view, std::size_t)>& visit);

} // namespace halograd
