#pragma once

// The readers of data files. Each failure is an Error that names the file and the cause.

#include <optional>

#include "apps/data/array.h"
#include "apps/data/table.h"

namespace halograd::data {

struct DataFile {
  enum class Kind : std::uint8_t { Safetensors, Arrays, Table, Raw };

  Kind kind;
  std::vector<FileArray> arrays; ///< a raw file has one, of bytes
  std::optional<Table> table;
};

/// Tells the format from the contents, except that a raw file needs the extension .raw or .bin.
DataFile read_data_file(const std::string& path, const TableFormat& format);

inline constexpr std::string_view npy_magic = "\x93NUMPY";
FileArray parse_npy(const Bytes& bytes, const std::string& file, const std::string& name = {});
/// The bytes before the data.
std::string npy_header(DType type, const Extents& shape);
std::vector<FileArray> parse_npz(const Bytes& bytes, const std::string& file);

bool is_idx(std::string_view bytes);
FileArray parse_idx(const Bytes& bytes, const std::string& file);

} // namespace halograd::data
