#pragma once

#include <filesystem>
#include <string>

namespace halograd::cost {

/// The text of a file as UTF-8, whether it is gzipped or plain, and with a byte-order mark, in UTF-16, or neither.
std::string read_text(const std::filesystem::path& path);
/// Gzips it if the name ends in .gz. The file is replaced in one move.
void write_text(const std::filesystem::path& path, const std::string& text);

} // namespace halograd::cost
