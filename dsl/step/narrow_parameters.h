#pragma once

#include "halograd/tensor.h"
#include "support/quantization.h"

namespace halograd::detail {

/// The i32 value at a position, out of packed bytes.
Expr unpacked(const Tensor& bytes, Packing packing, const Indices& at);

} // namespace halograd::detail
