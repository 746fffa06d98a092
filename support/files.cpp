#include "support/files.h"

#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include <fmt/core.h>

#include "halograd/error.h"
#include "support/replacement.h"

namespace halograd {
namespace {

namespace fs = std::filesystem;

/// Follows symbolic links, even to a file that does not exist yet.
fs::path final_name(fs::path path) {
  constexpr int most_links = 40;
  std::error_code ignored;
  for (int i = 0; i < most_links && fs::is_symlink(path, ignored); ++i)
    path = path.parent_path() / fs::read_symlink(path, ignored);
  return fs::weakly_canonical(fs::absolute(path), ignored);
}

} // namespace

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

void for_each_line(std::string_view text, const std::function<void(std::string_view, std::size_t)>& visit) {
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    visit(line, number);
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
  }
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  write_in_pieces(path, [&](const Append& append) { append(bytes); });
}

void write_in_pieces(const std::filesystem::path& path, const std::function<void(const Append& append)>& produce) try {
  Replacement file(path);
  produce([&](std::string_view bytes) { file.append(bytes.data(), bytes.size()); });
  file.commit();
} catch (const std::system_error& error) {
  throw Error(fmt::format("{}: cannot write: {}", path.string(), error.code().message()));
}

bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code missing;
  if (a.empty() || b.empty()) return false;
  if (fs::exists(a, missing)) return fs::is_regular_file(a, missing) && fs::equivalent(a, b, missing);
  return !final_name(a).empty() && final_name(a) == final_name(b);
}

void make_folder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw Error(fmt::format("{}: cannot make this folder: {}", path, error.message()));
}

void check_writable(const std::string& path) {
  std::error_code missing;
  const fs::file_status status = fs::status(path, missing);
  const bool is_replaced = !fs::exists(status) || fs::is_regular_file(status);
  const bool may_write = (!fs::exists(status) || access(path.c_str(), W_OK) == 0) &&
                         (!is_replaced || access(final_name(path).parent_path().c_str(), W_OK | X_OK) == 0);
  const int error = fs::is_directory(status) ? EISDIR : may_write ? 0 : errno;
  if (error != 0) throw Error(fmt::format("{}: cannot write: {}", path, std::generic_category().message(error)));
}

} // namespace halograd
