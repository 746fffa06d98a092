#pragma once

// The name that a file's new contents have until they take its place: "NAME.PID-N.partial".

#include <atomic>
#include <string>
#include <string_view>

namespace halograd {

inline constexpr std::string_view partial_suffix = ".partial";

inline std::string next_partial_name(const std::string& path, long long process) {
  static std::atomic<int> serial{0};
  return path + "." + std::to_string(process) + "-" + std::to_string(serial++) + std::string(partial_suffix);
}

/// Both are names without a folder.
inline bool is_partial_of(const std::string& name, const std::string& file) {
  if (!name.starts_with(file + ".") || !name.ends_with(partial_suffix)) return false;
  const std::size_t digits_end = name.find_first_not_of("0123456789-", file.size() + 1);
  return digits_end == name.size() - partial_suffix.size() && name.find('-', file.size() + 1) < digits_end;
}

} // namespace halograd
