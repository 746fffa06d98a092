#include "support/gzip.h"

#include <memory>
#include <system_error>

#include <fmt/core.h>
#define ZLIB_CONST
#include <zlib.h>

#include "halograd/error.h"
#include "support/files.h"

namespace halograd {

std::string read_unzipped(const std::filesystem::path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) throw Error(fmt::format("{}: cannot read: {}", path.string(), std::generic_category().message(errno)));
  std::string text;
  std::string piece(std::size_t{1} << 18, '\0');
  for (int count = 0; (count = gzread(file.get(), piece.data(), piece.size())) > 0;) {
    text.append(piece, 0, count);
    if (text.size() > largest_unzipped)
      throw Error(fmt::format("{}: it holds more than 2 GiB, which is the limit for text and gzip", path.string()));
  }
  int code = Z_OK;
  gzerror(file.get(), &code);
  if (code == Z_ERRNO)
    throw Error(fmt::format("{}: cannot read: {}", path.string(), std::generic_category().message(errno)));
  if (code != Z_OK)
    throw Error(fmt::format("{}: the gzip data is {}", path.string(), code == Z_BUF_ERROR ? "cut short" : "damaged"));
  return text;
}

std::string zipped(const std::string& text) {
  constexpr int gzip_window = 15 + 16;
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_COMPRESSION, Z_DEFLATED, gzip_window, 9, Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  std::string bytes(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_out = bytes.size();
  const int code = deflate(&stream, Z_FINISH);
  bytes.resize(stream.total_out);
  deflateEnd(&stream);
  if (code != Z_STREAM_END) throw InternalError("zlib did not finish");
  return bytes;
}

void write_text(const std::filesystem::path& path, const std::string& text) {
  if (text.size() > largest_unzipped)
    throw Error(fmt::format("{}: it would hold more than 2 GiB of text", path.string()));
  write_file(path, path.extension() == ".gz" ? zipped(text) : text);
}

} // namespace halograd
