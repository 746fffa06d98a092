#pragma once

#include <cstdio>
#include <map>
#include <memory>
#include <span>
#include <string>

namespace halograd::data {

/// A data file that can be read anywhere, and more than once. What a pipe gives is copied into memory for that.
class OpenFile {
public:
  explicit OpenFile(const std::string& name);

  /// As the user gave it.
  const std::string& name() const { return name_; }
  /// To open it again by.
  const std::string& path() const { return path_; }

  /// Reads `size` bytes at each offset. The disk is asked for no other pages, and for all of these at once.
  void read_scattered(std::span<const std::int64_t> offsets, std::size_t size, std::byte* out) const;

private:
  std::string name_;
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

/// Remembers the pipes that it has opened, since they give their bytes only once.
class FileOpener {
public:
  std::shared_ptr<const OpenFile> open(const std::string& name);

private:
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::shared_ptr<const OpenFile>> pipes_; ///< by device and inode
};

} // namespace halograd::data
