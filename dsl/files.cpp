#include "halograd/files.h"

#include <iconv.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include <fmt/core.h>

#include "dsl/replacement.h"
#include "halograd/error.h"

namespace halograd {
namespace {

std::string from_utf16(std::string text, const std::filesystem::path& path) {
  std::string converted(2 * text.size(), '\0');
  char* in = text.data();
  char* out = converted.data();
  std::size_t in_left = text.size();
  std::size_t out_left = converted.size();
  if (iconv_t converter = iconv_open("UTF-8", "UTF-16"); reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &in, &in_left, &out, &out_left);
    iconv_close(converter);
  }
  if (in_left != 0) throw Error(fmt::format("{}: cannot read it as UTF-16; save it as UTF-8", path.string()));
  converted.resize(converted.size() - out_left);
  return converted;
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

std::string decode_text(std::string bytes, const std::filesystem::path& path) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return from_utf16(std::move(bytes), path);
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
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

void write_file(const std::filesystem::path& path, std::string_view bytes) try {
  Replacement file(path);
  file.append(bytes.data(), bytes.size());
  file.commit();
} catch (const std::system_error& error) {
  throw Error(fmt::format("{}: cannot write: {}", path.string(), error.code().message()));
}

} // namespace halograd
