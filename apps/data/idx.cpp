// IDX, the format of MNIST: two zero bytes, the type, the rank, then extents and data, all big-endian.

#include <map>

#include <fmt/core.h>

#include "apps/data/data_file.h"
#include "halograd/error.h"

namespace halograd::data {
namespace {

const std::map<char, const char*> dtypes = {{0x08, "U8"},  {0x09, "I8"},  {0x0B, "I16"},
                                            {0x0C, "I32"}, {0x0D, "F32"}, {0x0E, "F64"}};

} // namespace

bool is_idx(std::string_view bytes) {
  return bytes.size() >= 4 && bytes[0] == 0 && bytes[1] == 0 && dtypes.contains(bytes[2]) && bytes[3] != 0;
}

FileArray parse_idx(const Bytes& bytes, const std::string& file) {
  if (!is_idx(bytes.view)) throw Error(fmt::format("{}: this is not an IDX file", file));
  const std::size_t header = 4 + std::size_t{4} * static_cast<unsigned char>(bytes.view[3]);
  if (bytes.view.size() < header) throw Error(fmt::format("{}: the file is truncated inside its header", file));
  FileArray array{file, "", dtypes.at(bytes.view[2]), {}, bytes.from(header)};
  for (std::size_t at = 4; at < header; at += 4) {
    std::int64_t& extent = array.shape.emplace_back();
    for (const unsigned char byte : bytes.view.substr(at, 4)) extent = extent << 8 | byte;
  }
  array.check_size();
  array.swap_bytes();
  return array;
}

} // namespace halograd::data
