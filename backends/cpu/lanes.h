#pragma once

// Multiplying by lane: one load gives four values of a contraction's broadcast factor. A loop with a load for each
// value is limited by loads on most Arm cores.

#include <optional>

#include "backends/cpu/tiling.h"
#include "backends/target/target.h"

namespace halograd::backend::cpu {

struct LaneUse {
  int axis;
  double loads;     ///< of the broadcast factor, in each step of the reduction
  double registers; ///< that the tile keeps in use
};

/// How a tile of this size would multiply by lane, if the target can, the factor lies so, and the registers suffice.
/// `unroll` and `is_packed` stand for the tiling's own, which may not be decided yet.
std::optional<LaneUse> lane_use(const Kernel& kernel, const Target& target, const Tiling& tiling,
                                const std::vector<double>& tile, int unroll, bool is_packed);

} // namespace halograd::backend::cpu
