#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace halograd {

/// Both throw an Error that names the file and the cause.
std::string read_file(const std::filesystem::path& path);
/// Replaces the file in one move, so that a reader or a kill never meets half of it.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// The same for contents that `produce` hands to `append` in pieces.
using Append = std::function<void(std::string_view)>;
void write_in_pieces(const std::filesystem::path& path, const std::function<void(const Append& append)>& produce);
inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
/// Whether both names lead to one regular file, or would if it were made.
bool is_same_file(const std::string& a, const std::string& b);
/// Makes a folder and those above it, or fails with the cause.
void make_folder(const std::string& path);
/// Fails now if a file could not be written there later.
void check_writable(const std::string& path);

/// Visits each line without its ending, which is LF, CRLF or CR, and with its number from 1.
void for_each_line(std::string_view text, const std::function<void(std::string_view, std::size_t)>& visit);

} // namespace halograd
