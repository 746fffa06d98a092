#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <vector>

#include "backends/runtime/memory.h"

namespace halograd::runtime::os {

/// A file that is read a part at a time, and is never all in memory. Failures throw RuntimeError.
class FileParts {
public:
  explicit FileParts(const std::string& path);

  std::uint64_t size() const;
  /// The bytes must lie within the file. They stay valid until the next call.
  std::span<const std::byte> at(std::uint64_t offset, std::size_t bytes) const;
  /// Says that such a part will not be needed soon.
  void forget(std::span<const std::byte> part) const;

#ifdef __EMSCRIPTEN__ // where mapping a file copies all of it into the module's memory
private:
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::uint64_t size_ = 0;
  mutable std::vector<std::byte> part_;
#else
  const Pages& pages() const { return pages_; }

private:
  Pages pages_;
#endif
};

} // namespace halograd::runtime::os
