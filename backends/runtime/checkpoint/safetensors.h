#pragma once

// Reading and writing safetensors. Failures throw a RuntimeError that names the file and the cause.

#include <functional>
#include <map>
#include <vector>

#include "backends/runtime/system/file_parts.h"
#include "backends/runtime/tensor_info.h"

namespace halograd::runtime {

/// Opening it reads only its header.
class SafetensorsFile {
public:
  struct Tensor {
    std::string name;
    std::string dtype;
    std::vector<std::int64_t> shape;
    std::uint64_t offset; ///< in the file
  };

  explicit SafetensorsFile(const std::string& path);

  /// Converts `count` elements, from `first` on, to `type`. A value that does not fit is an error.
  void read(const Tensor& tensor, std::int64_t first, std::int64_t count, halograd_type type, std::byte* out) const;
  [[noreturn]] void fail(const std::string& cause) const;
  const std::string& path() const { return path_; }
  const os::FileParts& parts() const { return parts_; }

  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;

private:
  void parse_header(std::string_view header, std::uint64_t data_offset);

  std::string path_;
  os::FileParts parts_;
};

struct TensorToWrite {
  std::string name;
  halograd_type type;
  std::vector<std::int64_t> shape;
  /// Gives `count` elements from row-major position `first` on. It is asked in order, a little at a time.
  std::function<void(std::int64_t first, std::int64_t count, std::byte* out)> produce;
};

/// Replaces the file in one move, once all of it is on disk. If anything fails, the old file stays.
void write_safetensors(const std::string& path, std::vector<TensorToWrite> tensors,
                       const std::map<std::string, std::string>& metadata = {});

/// How many elements to convert at a time, so that memory does not grow with a tensor's size.
inline constexpr std::int64_t elements_per_piece = 1 << 16;

} // namespace halograd::runtime
