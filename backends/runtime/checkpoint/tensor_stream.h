#pragma once

#include "backends/runtime/engine.h"

#include <functional>

namespace halograd::runtime {

/// Goes through a tensor in row-major order. `visit` gets the first element, their number, and room for them.
void for_each_piece(
    const halograd_tensor_info& info,
    const std::function<void(std::int64_t first, std::int64_t count, std::span<std::byte> room)>& visit);
/// Puts `count` row-major values, from `first` on, where the tensor's layout has them in `storage`.
void lay_out(const halograd_stored_tensor& tensor, std::int64_t first, std::int64_t count, const std::byte* values,
             std::byte* storage);

/// Converts values for the tensor of that name, and throws at one that does not fit.
void convert_for(const char* name, halograd_type from_type, const std::byte* from, std::int64_t count,
                 halograd_type to_type, std::byte* to);

/// Gives `count` elements of a tensor, from row-major position `first` on. It is asked in order.
using Producer = std::function<void(std::int64_t first, std::int64_t count, std::byte* out)>;
/// The transpose of an f32 matrix. It holds the whole matrix from the first piece to the last.
Producer transposing(Producer matrix, std::int64_t rows, std::int64_t columns);

class CodedStream;

/// Reads or writes all of a stored tensor in row-major order, a piece at a time and from the first piece to the last.
/// On a device, only a tensor with another layout has a whole copy on the host meanwhile.
class TensorStream {
public:
  TensorStream(Engine& engine, const halograd_stored_tensor& tensor);

  void read(std::int64_t first, std::int64_t count, std::byte* values);
  void write(std::int64_t first, std::int64_t count, const std::byte* values);
  /// The same for values of another type. They throw at one that does not fit.
  void read_as(halograd_type type, std::int64_t first, std::int64_t count, std::byte* values);
  void write_from(halograd_type type, std::int64_t first, std::int64_t count, const std::byte* values);

private:
  halograd_place part(std::int64_t first, std::int64_t count) const;
  bool is_last(std::int64_t first, std::int64_t count) const;

  Engine& engine_;
  const halograd_stored_tensor& tensor_;
  std::byte* on_host_;
  std::vector<std::byte> copy_;
  std::shared_ptr<CodedStream> coded_; ///< set if the tensor has a coding
};

} // namespace halograd::runtime
