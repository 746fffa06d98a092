#include "backends/cpu/lanes.h"

#include <bit>

namespace halograd::backend::cpu {
namespace {

/// The axis along which the values of the broadcast factor that a tile uses are next to each other, or -1.
int consecutive_axis(const Kernel& kernel, int factor, const std::vector<double>& tile, bool is_packed) {
  const Kernel::Value& value = kernel.values[factor];
  const int last = kernel.rank() - 1;
  if (is_packed && transposable_axis(kernel, factor) == last) return last;
  if (!is_packed && value.access < 0) return -1;
  for (int axis = last; axis >= 0; --axis) {
    if (!has_axis(value.axes, axis) || (axis < kernel.spatial ? tile[axis] == 1 : is_packed || axis != last)) continue;
    if (is_packed || kernel.is_contiguous(kernel.accesses[value.access], axis)) return axis;
  }
  return -1;
}

double vectors_for(double values) {
  const auto whole = static_cast<unsigned>(values);
  const unsigned vectors = whole / 4 + std::popcount(whole % 4);
  return vectors;
}

} // namespace

std::optional<LaneUse> lane_use(const Kernel& kernel, const Target& target, const Tiling& tiling,
                                const std::vector<double>& tile, int unroll, bool is_packed) {
  if (!target.multiplies_by_lane || tiling.panel < 0) return std::nullopt;
  const int factor = broadcast_factor(kernel, tiling);
  const int axis = kernel.values[factor].type == f32 ? consecutive_axis(kernel, factor, tile, is_packed) : -1;
  if (axis < 0 || (axis >= kernel.spatial && unroll == 1)) return std::nullopt;
  const double rows = distinct_in_tile(tile, kernel.values[factor].axes);
  // Along the reduction, each row has a register for several steps.
  const double held = axis < kernel.spatial ? rows / tile[axis] * vectors_for(tile[axis]) : rows;
  const LaneUse use{axis, axis < kernel.spatial ? held : rows * vectors_for(unroll) / unroll,
                    distinct_in_tile(tile, kernel.spatial_axes()) + held +
                        distinct_in_tile(tile, kernel.values[tiling.panel].axes)};
  return use.registers < target.registers ? std::optional(use) : std::nullopt;
}

} // namespace halograd::backend::cpu
