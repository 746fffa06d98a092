#pragma once

#include <algorithm>

#include "backends/kernel/traits.h"

namespace halograd::backend::cpu {

/// A CPU schedule, as the lowering reads it. From the outside in, a kernel's loops are:
///   tasks (a split of the reduction, and a part of each spatial axis)
///     chunks of the reduction
///       register tiles in the part
///         the reduction, unrolled
///           the points of one tile, as straight-line vector code
struct Tiling {
  int vector_axis = -1; ///< spatial, or the innermost reduced one
  int lanes = 1;
  /// For each spatial axis, the points in a register tile; on the vector axis, the vectors.
  std::vector<int> tile;
  int unroll = 1; ///< of the innermost reduced axis
  /// The reduction goes `chunk` steps of this axis at a time through all tiles, which keeps operands in cache.
  int chunk_axis = -1;
  std::int64_t chunk = 0;
  int split = 1;  ///< tasks that divide the outermost reduced axis; a second stage adds their results up
  int owners = 1; ///< tasks that divide a scatter's rows. Each looks through all steps, so the order of a sum stays
  /// The factor of a contraction that runs along the vector axis, if the other one does not. Tiles that
  /// differ only in the other factor share a panel of it.
  int panel = -1;
  bool pack = false;        ///< each panel is first copied to consecutive scratch memory
  bool panel_major = false; ///< within a task, one panel is finished before the next
  bool parallel = false;
  std::vector<std::int64_t> parts; ///< for each spatial axis
  bool tasks_panel_major = false;  ///< threads divide the panels among them, and not the outermost axis
  std::int64_t prefetch = 0;       ///< how many steps ahead the rows of large tables are prefetched
  bool fetch_results = false;      ///< a tile prefetches the lines of its epilogue before its reduction
  bool pack_rows = false;          ///< a task first copies its part of the broadcast factor's chunk to scratch memory
  bool fetch_panel = false;        ///< the tiles that share a panel each prefetch a part of the next one
  bool fetch_rows = false;         ///< each step prefetches the broadcast factor's line that a later tile takes
  /// A tile loads the broadcast factor in vectors along this axis, and multiplies by their lanes. It is no decision,
  /// but follows from the others. -1 if each value is loaded by itself.
  int lane_axis = -1;
  // A unique kernel has no tiles, and only these two decisions.
  bool bitmap = false; ///< it marks each key's bit and counts bits, and does not sort
  int digit_bits = 0;  ///< of each pass of its radix sort

  /// The elements of an axis that a full tile covers.
  std::int64_t tile_extent(int axis) const { return std::int64_t{tile[axis]} * (axis == vector_axis ? lanes : 1); }
  /// The vectors that cover the vector axis, or the points of another axis.
  std::int64_t vectors_along(const Kernel& kernel, int axis) const {
    return ir::ceil_div(kernel.axes[axis].extent, axis == vector_axis ? lanes : 1);
  }
  std::int64_t tile_count(const Kernel& kernel, int axis) const {
    return ir::ceil_div(kernel.axes[axis].extent, tile_extent(axis));
  }
  /// The most tiles that one task has along these axes.
  double tiles_in_task(const Kernel& kernel, AxisSet axes) const {
    double count = 1;
    for (int axis = 0; axis < kernel.spatial; ++axis)
      count *= has_axis(axes, axis) ? static_cast<double>(ir::ceil_div(tile_count(kernel, axis), parts[axis])) : 1;
    return count;
  }
  /// The spatial axes, the outermost loop's first.
  std::vector<int> loop_order(const Kernel& kernel, bool panel_first) const {
    std::vector<int> order = iota_vector(0, kernel.spatial);
    const auto in_panel = [&](int axis) { return has_axis(kernel.values[panel].axes, axis); };
    if (panel_first) std::stable_partition(order.begin(), order.end(), in_panel);
    return order;
  }
  /// The steps of a reduced axis in one chunk.
  std::int64_t chunk_extent(const Kernel& kernel, int axis) const {
    return axis < chunk_axis ? 1 : axis == chunk_axis ? chunk : kernel.axes[axis].extent;
  }
  double chunk_points(const Kernel& kernel) const {
    double points = 1;
    for (int axis = kernel.spatial; axis < kernel.rank(); ++axis)
      points *= static_cast<double>(chunk_extent(kernel, axis));
    return points;
  }
  /// The elements of the panel that one step of the reduction uses.
  std::int64_t panel_width(const Kernel& kernel) const {
    std::int64_t width = 1;
    for (int axis = 0; axis < kernel.spatial; ++axis)
      width *= has_axis(kernel.values[panel].axes, axis) ? tile_extent(axis) : 1;
    return width;
  }
  /// The tasks that share each part of the spatial axes.
  int tasks_in_part() const { return split * owners; }
  /// Whether running results go through memory.
  bool has_partials() const { return split > 1 || chunk_axis >= 0; }
  /// Whether the tiles of the last chunk make the stores, so that no pass over the running results follows.
  bool ends_in_last_chunk(const Kernel& kernel) const {
    return chunk_axis >= 0 && split == 1 && vector_axis < kernel.spatial;
  }
};

/// The most vectors in a legal tile. A reduction's accumulators must fit the registers. A map's limit is a 6 x 6
/// transform.
inline constexpr int most_points_in_map_tile = 36;
inline int most_tile_points(const Kernel& kernel, int registers) {
  const auto reductions = static_cast<int>(kernel.reductions.size());
  return reductions == 0 ? most_points_in_map_tile : std::max((registers - 1) / reductions, 1);
}

/// How many distinct values something that varies along the axes in `set` takes over a tile.
template <class Extent> double distinct_in_tile(const std::vector<Extent>& tile, AxisSet set) {
  double count = 1;
  for (int axis = 0; axis < std::ssize(tile); ++axis)
    count *= has_axis(set, axis) ? static_cast<double>(tile[axis]) : 1;
  return count;
}

/// The value for `Tiling::panel` under this vector axis, or -1.
inline int panel_factor(const Kernel& kernel, int vector_axis) {
  const std::vector<int> factors = kernel.factors();
  if (factors.empty() || vector_axis < 0 || vector_axis >= kernel.spatial) return -1;
  const bool first = has_axis(kernel.values[factors[0]].axes, vector_axis);
  return first == has_axis(kernel.values[factors[1]].axes, vector_axis) ? -1 : factors[first ? 0 : 1];
}

/// The factor that is not the panel. The tiling must have a panel.
inline int broadcast_factor(const Kernel& kernel, const Tiling& tiling) {
  const std::vector<int> factors = kernel.factors();
  return factors[factors[0] == tiling.panel ? 1 : 0];
}

} // namespace halograd::backend::cpu
