#pragma once

// Users' text files. A program that calls these needs ICU, so the runner does not.

#include <filesystem>
#include <string>

namespace halograd {

/// UTF-8 without a byte-order mark, if such a mark names the encoding. Otherwise the bytes as they are.
std::string decode_text(std::string bytes);
/// The same for a file, which may be gzipped.
std::string read_text(const std::filesystem::path& path);

} // namespace halograd
