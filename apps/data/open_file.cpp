#include "apps/data/open_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <map>
#include <system_error>
#include <vector>

#include <fmt/core.h>

#include "halograd/error.h"
#include "support/gzip.h"

namespace halograd::data {
namespace {

void check_reading(bool succeeded, const std::string& name) {
  if (!succeeded) throw Error(fmt::format("{}: cannot read: {}", name, std::generic_category().message(errno)));
}

void copy_pipe(std::FILE* from, std::FILE* to, const std::string& name) {
  std::string piece(std::size_t{1} << 18, '\0');
  std::size_t total = 0;
  while (const std::size_t count = std::fread(piece.data(), 1, piece.size(), from)) {
    total += count;
    if (total > largest_unzipped)
      throw Error(fmt::format("{}: it gives more than 2 GiB, which is the limit for a pipe; save it as a file", name));
    check_reading(std::fwrite(piece.data(), 1, count, to) == count, name);
  }
  check_reading(std::ferror(from) == 0 && std::fflush(to) == 0, name);
}

} // namespace

OpenFile::OpenFile(const std::string& name)
    : name_(name), path_(name), file_(std::fopen(name.c_str(), "rbe"), std::fclose) {
  struct stat status {};
  check_reading(file_ != nullptr && fstat(fileno(file_.get()), &status) == 0, name);
  if (S_ISREG(status.st_mode)) {
    posix_fadvise(fileno(file_.get()), 0, 0, POSIX_FADV_RANDOM);
    return;
  }
  decltype(file_) copy(fdopen(memfd_create("halograd-data", MFD_CLOEXEC), "w+b"), std::fclose);
  check_reading(copy != nullptr, name);
  copy_pipe(file_.get(), copy.get(), name);
  file_ = std::move(copy);
  path_ = fmt::format("/proc/self/fd/{}", fileno(file_.get()));
}

void OpenFile::read_scattered(std::span<const std::int64_t> offsets, std::size_t size, std::byte* out) const {
  const int file = fileno(file_.get());
  std::vector<std::size_t> on_disk;
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    const iovec into{out + i * size, size};
    if (preadv2(file, &into, 1, offsets[i], RWF_NOWAIT) == static_cast<ssize_t>(size)) continue;
    posix_fadvise(file, offsets[i], static_cast<off_t>(size), POSIX_FADV_WILLNEED);
    on_disk.push_back(i);
  }
  for (const std::size_t i : on_disk) {
    for (std::size_t done = 0; done < size;) {
      const ssize_t count = pread(file, out + i * size + done, size - done, offsets[i] + static_cast<off_t>(done));
      if (count == 0) throw Error(fmt::format("{}: the file has become shorter since it was opened", name_));
      check_reading(count > 0 || errno == EINTR, name_);
      done += std::max<ssize_t>(count, 0);
    }
  }
}

std::shared_ptr<const OpenFile> OpenFile::open(const std::string& name) {
  static std::map<std::pair<dev_t, ino_t>, std::shared_ptr<const OpenFile>> pipes;
  struct stat status {};
  if (stat(name.c_str(), &status) != 0 || S_ISREG(status.st_mode)) return std::make_shared<const OpenFile>(name);
  std::shared_ptr<const OpenFile>& pipe = pipes[{status.st_dev, status.st_ino}];
  if (!pipe) pipe = std::make_shared<const OpenFile>(name);
  return pipe;
}

} // namespace halograd::data
