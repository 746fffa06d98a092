#pragma once

// The f32 values of a parameter that is stored in a frozen type.

#include "backends/runtime/checkpoint/tensor_stream.h"
#include "support/quantization.h"

namespace halograd::runtime {

/// Empty unless the tensor has a coding.
std::span<const halograd_stored_tensor> parts_of(const halograd_stored_tensor& tensor);

/// Why a tensor's coding cannot take these f32 values, or else empty.
std::string coding_fault(const halograd_stored_tensor& tensor, const std::byte* values, std::int64_t count);

/// A TensorStream's work for such a tensor.
class CodedStream {
public:
  CodedStream(Engine& engine, const halograd_stored_tensor& tensor);

  void read(std::int64_t first, std::int64_t count, std::byte* values);
  void write(std::int64_t first, std::int64_t count, const std::byte* values);

private:
  /// Calls `visit(row, within the row, within the piece, count)`.
  template <class Visit> void for_each_row(std::int64_t first, std::int64_t count, const Visit& visit) const;

  std::vector<TensorStream> parts_;
  std::optional<Quantization> format_; ///< empty for 16 bits
  std::vector<float> row_;
  std::vector<std::uint8_t> codes_;
  std::vector<BrainFloat> scales_;
  std::int64_t decoded_row_ = -1;
};

} // namespace halograd::runtime
