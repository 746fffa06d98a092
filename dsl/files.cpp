#include "halograd/files.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <fstream>
#include <system_error>

#include <fmt/core.h>

#include "halograd/error.h"

namespace halograd {

std::string read_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) throw Error(fmt::format("{}: cannot read: {}", path.string(), error.message()));
  std::string bytes(size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file || !file.read(bytes.data(), std::ssize(bytes))) {
    throw Error(fmt::format("{}: cannot read: {}", path.string(), std::generic_category().message(errno)));
  }
  return bytes;
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  static std::atomic<int> serial{0};
  const std::filesystem::path partial = fmt::format("{}.{}-{}.partial", path.string(), getpid(), serial++);
  std::ofstream file(partial, std::ios::binary);
  if (file) file.write(bytes.data(), std::ssize(bytes));
  if (file) file.close();
  std::error_code error(file ? 0 : errno, std::generic_category());
  if (file) std::filesystem::rename(partial, path, error);
  if (!file || error) {
    std::error_code ignored;
    std::filesystem::remove(partial, ignored);
    throw Error(fmt::format("{}: cannot write: {}", path.string(), error.message()));
  }
}

} // namespace halograd
