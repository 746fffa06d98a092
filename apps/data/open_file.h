#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <string>

namespace halograd::data {

/// A data file that can be read anywhere, and more than once. What a pipe gives is copied into memory for that.
class OpenFile {
public:
  explicit OpenFile(const std::string& name);
  /// The same, except that a process reads each pipe only the first time, since a pipe gives its bytes only once.
  static std::shared_ptr<const OpenFile> open(const std::string& name);

  /// As the user gave it.
  const std::string& name() const { return name_; }
  /// A path that opens the same bytes again.
  const std::string& path() const { return path_; }

  /// Reads `size` bytes at each offset. The disk is asked for no other pages, and for all of these at once.
  void read_scattered(std::span<const std::int64_t> offsets, std::size_t size, std::byte* out) const;

private:
  std::string name_;
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

} // namespace halograd::data
