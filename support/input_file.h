#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace halograd {

/// A regular file that stays open, so that its parts can be read later, even if another takes its name. Failures throw
/// an Error that names the file.
class InputFile {
public:
  explicit InputFile(const std::filesystem::path& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::string& path() const { return path_; }
  std::int64_t size() const { return size_; }
  /// Fails if the file has been written since it was opened.
  void read(std::int64_t offset, std::span<std::byte> out) const;
  /// Maps the file during the call. Only the pages that `use` looks at take memory.
  void with_contents(const std::function<void(std::string_view)>& use) const;

private:
  void require_unchanged() const;
  [[noreturn]] void fail_reading(int error) const;

  std::string path_;
  int descriptor_;
  std::int64_t size_ = 0;
  std::timespec written_{};
};

} // namespace halograd
