#pragma once

#include "backends/kernel/kernel.h"
#include "backends/target/target.h"

namespace halograd::backend {

/// A large f32 contraction with bf16 factors, which takes two steps of its innermost axis at a time. A pair has the
/// size of an f32, so the kernel is tiled and packed as any other. Other kernels are returned as they are.
Kernel with_paired_factors(Kernel kernel);

/// The precision that a target's results have. Only tensor cores make use of tf32.
inline Precision effective_precision(const Target& target) {
  return target.precision == Precision::TF32 && !target.has_tensor_cores() ? Precision::F32 : target.precision;
}

/// Lets a GPU round the factors of a large product to this precision. Any other kernel stays as it is.
Kernel for_tensor_cores(Kernel kernel, Precision precision);

} // namespace halograd::backend
