#include "backends/runtime/system/file_parts.h"

#include <cerrno>
#include <system_error>

#include "halograd/runtime.hpp"

namespace halograd::runtime::os {

#ifdef __EMSCRIPTEN__

namespace {

void check_read(bool succeeded, const std::string& path) {
  if (!succeeded)
    throw RuntimeError(HALOGRAD_BAD_FILE, path + ": cannot read: " + std::generic_category().message(errno));
}

} // namespace

FileParts::FileParts(const std::string& path) : path_(path), file_(std::fopen(path.c_str(), "rb"), std::fclose) {
  check_read(file_ && fseeko(file_.get(), 0, SEEK_END) == 0, path);
  size_ = ftello(file_.get());
}

std::uint64_t FileParts::size() const { return size_; }

std::span<const std::byte> FileParts::at(std::uint64_t offset, std::size_t bytes) const {
  part_.resize(bytes);
  errno = EIO; // if the file has become shorter
  check_read(fseeko(file_.get(), offset, SEEK_SET) == 0 && std::fread(part_.data(), 1, bytes, file_.get()) == bytes,
             path_);
  return part_;
}

void FileParts::forget(std::span<const std::byte>) const {}

#else

FileParts::FileParts(const std::string& path) : pages_(path) {}

std::uint64_t FileParts::size() const { return pages_.size(); }

std::span<const std::byte> FileParts::at(std::uint64_t offset, std::size_t bytes) const {
  return {pages_.data() + offset, bytes};
}

void FileParts::forget(std::span<const std::byte> part) const { pages_.forget(part.data(), part.size()); }

#endif

} // namespace halograd::runtime::os
