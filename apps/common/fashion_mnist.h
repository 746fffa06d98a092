#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace fashion_mnist {

inline constexpr std::size_t pixels = 784;
/// Where Debian's dataset-fashion-mnist puts the files.
inline constexpr const char* debian_folder = "/usr/share/datasets/fashion-mnist";

struct Examples {
  std::vector<std::uint8_t> images;
  std::vector<std::uint8_t> labels;
};

/// Reads the IDX files of the part "train" or "t10k", gzipped or not. Errors name the file and the cause.
Examples load(const std::filesystem::path& folder, const std::string& part);

} // namespace fashion_mnist
