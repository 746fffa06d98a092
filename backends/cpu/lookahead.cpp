#include "backends/cpu/lookahead.h"

#include <bit>
#include <cmath>

namespace halograd::backend::cpu {

std::vector<Lookahead> lookaheads(const Kernel& kernel, const Tiling& tiling) {
  std::vector<Lookahead> found;
  for (const int number : kernel.lookups()) {
    const Kernel::Access& access = kernel.accesses[number];
    AxisSet by_id = 0;
    for (const auto& term : access.indirect) by_id |= kernel.values[term.value].axes;
    if (by_id == 0 || (by_id & only(tiling.vector_axis)) != 0) continue;
    // A reduction, such as a bag, is too short to look ahead within.
    const AxisSet spatial = by_id & kernel.spatial_axes();
    const int axis = static_cast<int>(std::bit_width(spatial != 0 ? spatial : by_id)) - 1;
    const double row_bytes = kernel.points(kernel.axes_of(access) & ~by_id) *
                             static_cast<double>(size_of(kernel.buffers[access.buffer].type));
    found.push_back({number, axis, std::ceil(row_bytes / 64) * kernel.points(by_id & ~(only(axis + 1) - 1))});
  }
  return found;
}

} // namespace halograd::backend::cpu
