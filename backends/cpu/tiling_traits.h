#pragma once

#include "backends/cpu/tiling.h"
#include "backends/kernel_traits.h"
#include "backends/target.h"

namespace halograd::backend::cpu {

/// Counts of what a tiling makes the processor do. Most are for one ideal step, which is a full vector of the
/// kernel's points, so that they mean the same at every size. The cost model learns what each one costs.
Traits tiling_traits(const Kernel& kernel, const Target& target, const Tiling& tiling);

} // namespace halograd::backend::cpu
