#include "support/input_file.h"

#include "halograd/error.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>

namespace halograd {

InputFile::InputFile(const std::filesystem::path& path)
    : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  int error = descriptor_ < 0 || fstat(descriptor_, &status) != 0 ? errno : 0;
  if (error == 0 && !S_ISREG(status.st_mode)) error = S_ISDIR(status.st_mode) ? EISDIR : ENOTSUP;
  if (error != 0 && descriptor_ >= 0) close(descriptor_);
  if (error != 0) fail_reading(error);
  size_ = status.st_size;
  written_ = status.st_mtim;
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::fail_reading(int error) const {
  throw Error(fmt::format("{}: cannot read: {}", path_, std::generic_category().message(error)));
}

void InputFile::require_unchanged() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail_reading(errno);
  if (status.st_size != size_ || status.st_mtim.tv_sec != written_.tv_sec || status.st_mtim.tv_nsec != written_.tv_nsec)
    throw Error(fmt::format("{}: it was changed while it was in use", path_));
}

void InputFile::read(std::int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t done = pread(descriptor_, out.data(), out.size(), offset);
    if (done < 0 && errno == EINTR) continue;
    const int error = done < 0 ? errno : ENODATA;
    require_unchanged();
    if (done <= 0) fail_reading(error);
    out = out.subspan(done);
    offset += done;
  }
}

void InputFile::with_contents(const std::function<void(std::string_view)>& use) const {
  require_unchanged();
  if (size_ == 0) return use({});
  void* const start = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (start == MAP_FAILED) fail_reading(errno);
  const std::shared_ptr<void> mapping(start, [this](void* address) { munmap(address, size_); });
  use({static_cast<const char*>(start), static_cast<std::size_t>(size_)});
}

} // namespace halograd
