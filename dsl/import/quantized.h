#pragma once

// A model file's quantised weight, as a frozen parameter that stays as narrow as the file has it.

#include "halograd/step.h"

namespace halograd::detail {

/// An element is (code - zero) * scale, with the zero and the scale of its block.
struct QuantizedWeight {
  std::vector<std::int64_t> shape; ///< two or more axes
  std::vector<std::int64_t> block; ///< its extent on each axis
  int bits = 8;
  std::vector<std::uint8_t> codes; ///< unsigned, one byte for each element
  std::vector<float> scales;       ///< one for each block, row-major
  std::vector<float> zeros;        ///< the same, or one for all

  /// The number of blocks along each axis.
  Shape blocks() const;
};

/// Fails unless the parts fit the shape.
Tensor declare_quantized(Step& step, const std::string& name, const QuantizedWeight& weight);

} // namespace halograd::detail
