#pragma once

// Rough cycle counts. They only pick the default schedule and prune the hopeless; measurement does the rest.

#include "backends/cpu/tiling.h"
#include "backends/target.h"

namespace halograd::backend::cpu {

/// The points of a reduction in one chunk: few enough to keep a panel in the first-level cache.
inline constexpr double preferred_chunk = 256;

/// Cycles for the whole kernel on one core when it is vectorised along `axis`, or not at all for -1.
double cycles_with_vector_axis(const Kernel& kernel, const Target& target, int axis);

/// Every legal `Tiling::tile` for the vector axis and lanes in `tiling`, the most promising first.
std::vector<std::vector<int>> register_tiles(const Kernel& kernel, const Target& target, const Tiling& tiling);

/// `Tiling::parts` that give at least `tasks` tasks whose operands fit the cache, for the least extra traffic.
std::vector<std::int64_t> cache_parts(const Kernel& kernel, const Target& target, const Tiling& tiling,
                                      std::int64_t tasks);

} // namespace halograd::backend::cpu
