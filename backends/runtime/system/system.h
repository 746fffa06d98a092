#pragma once

// All that the runtime asks of an operating system, besides the `Pages` of memory.h. posix.cpp and windows.cpp each
// implement both. Paths are UTF-8.

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace halograd::runtime::os {

/// Windows would take a plain string to be in the user's code page.
inline std::filesystem::path path_of(const std::string& text) { return std::u8string(text.begin(), text.end()); }

inline std::string text_of(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

/// The path up to and with its last separator.
std::string folder_of(const std::string& path);

/// Equal for two paths of one file. Nothing if there is no such file.
using FileIdentity = std::array<std::uint64_t, 3>;
std::optional<FileIdentity> identity_of(const std::string& path);

inline bool is_same_file(const std::string& a, const std::string& b) {
  const std::optional<FileIdentity> first = identity_of(a);
  return first && first == identity_of(b);
}

/// The files of the running program, and of the shared library that holds `address`, as far as they are known.
std::vector<std::string> own_files(const void* address);

/// New contents that take a file's place in one move, so that a reader or a kill never meets half of them. Failures
/// throw std::system_error.
class NewFile {
public:
  virtual ~NewFile() = default;
  virtual void append(const void* data, std::size_t size) = 0;
  /// The contents are on the disk before they take the name.
  virtual void commit() = 0;
};
std::unique_ptr<NewFile> replace_file(const std::string& path);

/// How many cores this process may run on.
int core_count();

/// How many cores' worth of time this process's control group may use, as a container's limit sets it. That is the
/// least among the group and those above it, in cgroup v2 or v1. Nothing if there is no limit, or no Linux.
/// `root` is put before /proc and /sys.
std::optional<double> cpu_quota(const std::string& root = "");

} // namespace halograd::runtime::os
