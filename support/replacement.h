#pragma once

// The one way in which halograd writes a file under POSIX. It is a header, as the runtime links nothing of the
// compiler.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <string>
#include <system_error>

#include "support/partial_name.h"

namespace halograd {

/// New contents that take a file's place on `commit`, in one move, so that a reader or a kill never meets half of them.
/// The file keeps its mode and owner, and a symbolic link goes on pointing at it. A device or a pipe is written
/// directly. Failures throw std::system_error.
class Replacement {
public:
  /// A new file takes its mode and owner from `like`, if that exists.
  explicit Replacement(const std::filesystem::path& path, const std::filesystem::path& like = {}) : path_(path) {
    struct stat old {};
    replaces_ = stat(path.c_str(), &old) == 0;
    if (replaces_ && !S_ISREG(old.st_mode)) {
      check((file_.number = open(path.c_str(), O_WRONLY | O_CLOEXEC)) >= 0);
      return;
    }
    check(replaces_ ? access(path.c_str(), W_OK) == 0 : errno == ENOENT);
    while (std::filesystem::is_symlink(path_)) path_ = path_.parent_path() / std::filesystem::read_symlink(path_);
    remove_leftovers();
    const bool inherits = replaces_ || stat(like.c_str(), &old) == 0;
    start_partial(inherits ? 0600 : 0666);
    if (!inherits) return;
    // Only root may give a file away, and some file systems have no modes.
    [[maybe_unused]] const bool owned =
        fchown(file_.number, old.st_uid, old.st_gid) == 0 || fchown(file_.number, -1, old.st_gid) == 0;
    fchmod(file_.number, old.st_mode & 07777);
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (!partial_.empty()) unlink(partial_.c_str());
  }

  void append(const void* data, std::size_t size) const {
    for (std::size_t done = 0; done < size;) {
      const ssize_t written = write(file_.number, static_cast<const char*>(data) + done, size - done);
      check(written >= 0 || errno == EINTR);
      done += written > 0 ? written : 0;
    }
  }

  /// A file that replaces another is always on the disk first, or a power cut could lose both.
  void commit(bool must_reach_disk = false) {
    if (partial_.empty()) return;
    check((!(replaces_ || must_reach_disk) || flush()) && std::rename(partial_.c_str(), path_.c_str()) == 0);
    partial_.clear();
  }

private:
  struct Descriptor {
    explicit Descriptor(int opened = -1) : number(opened) {}
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor() {
      if (number >= 0) close(number);
    }

    int number;
  };

  bool flush() const {
#ifdef F_FULLFSYNC // Apple's fsync leaves data in the drive's cache. Some file systems have nothing better
    if (fcntl(file_.number, F_FULLFSYNC) == 0) return true;
#endif
    return fsync(file_.number) == 0;
  }

  static void check(bool succeeded) {
    if (!succeeded) throw std::system_error(errno, std::generic_category());
  }

  /// Opens a partial file and locks it, which tells other writers that it is no leftover.
  void start_partial(mode_t mode) {
    for (struct stat own{}; own.st_nlink == 0;) { // another writer may remove it just before the lock is taken
      if (file_.number >= 0) close(file_.number);
      const std::string name = next_partial_name(path_.string(), getpid());
      file_.number = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
      if (file_.number < 0 && errno == EEXIST) continue;
      check(file_.number >= 0);
      flock(file_.number, LOCK_EX);
      check(fstat(file_.number, &own) == 0);
      partial_ = name;
    }
  }

  /// Removes what writers of this file left when they were killed.
  void remove_leftovers() const {
    std::error_code unlisted;
    for (const auto& entry :
         std::filesystem::directory_iterator(path_.has_parent_path() ? path_.parent_path() : ".", unlisted)) {
      if (!is_partial_of(entry.path().filename(), path_.filename())) continue;
      const Descriptor leftover(open(entry.path().c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
      if (leftover.number >= 0 && flock(leftover.number, LOCK_EX | LOCK_NB) == 0) unlink(entry.path().c_str());
    }
  }

  std::filesystem::path path_;
  std::string partial_; ///< empty if there is nothing to move
  Descriptor file_;
  bool replaces_ = false;
};

} // namespace halograd
