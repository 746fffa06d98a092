#pragma once

// The one way in which halograd writes a file. It is a header, as the runtime links nothing of the compiler.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <string>
#include <system_error>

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
    check((!(replaces_ || must_reach_disk) || fsync(file_.number) == 0) &&
          std::rename(partial_.c_str(), path_.c_str()) == 0);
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

  static constexpr std::string_view suffix = ".partial";

  static void check(bool succeeded) {
    if (!succeeded) throw std::system_error(errno, std::generic_category());
  }

  /// Opens "NAME.PID-N.partial" and locks it, which tells other writers that it is no leftover.
  void start_partial(mode_t mode) {
    static std::atomic<int> serial{0};
    for (struct stat own{}; own.st_nlink == 0;) { // another writer may remove it just before the lock is taken
      if (file_.number >= 0) close(file_.number);
      const std::string name =
          path_.string() + "." + std::to_string(getpid()) + "-" + std::to_string(serial++) + std::string(suffix);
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
    const std::string prefix = path_.filename().string() + ".";
    std::error_code unlisted;
    for (const auto& entry :
         std::filesystem::directory_iterator(path_.has_parent_path() ? path_.parent_path() : ".", unlisted)) {
      const std::string name = entry.path().filename();
      if (!name.starts_with(prefix) || !name.ends_with(suffix)) continue;
      const std::size_t digits_end = name.find_first_not_of("0123456789-", prefix.size());
      if (digits_end != name.size() - suffix.size() || name.find('-', prefix.size()) > digits_end) continue;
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
