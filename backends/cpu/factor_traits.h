#pragma once

#include "backends/cpu/tiling.h"
#include "backends/target/target.h"

namespace halograd::backend::cpu {

/// How a tiling reads, copies and reuses each factor of a contraction. It must have a panel.
Traits factor_traits(const Kernel& kernel, const Target& target, const Tiling& tiling);

/// The memory that one tile's accesses touch.
struct Streams {
  double count = 0;    ///< of separate runs of bytes
  double shortest = 0; ///< run, in bytes
  double crowding = 0; ///< the most runs of one access that compete for one set of the first cache
};
Streams streams_of(const Kernel& kernel, const Tiling& tiling, const std::vector<int>& accesses);

} // namespace halograd::backend::cpu
