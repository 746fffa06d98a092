#include "backends/cpu/scratch.h"

#include "backends/runtime/memory.h"

namespace halograd::backend::cpu {
namespace {

/// Larger running results go to the arena, where the threads do not each need room for them.
constexpr double largest_results = 4 << 20; // bytes
/// Keeps tiles whose size is a power of two out of each other's sets of the cache.
constexpr std::int64_t padding = 16;

double elements_in_tile(const Kernel& kernel, const Tiling& tiling, AxisSet axes) {
  double count = 1;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const std::int64_t extent = axis < kernel.spatial ? tiling.tile_extent(axis) : tiling.chunk_extent(kernel, axis);
    count *= has_axis(axes, axis) ? static_cast<double>(extent) : 1;
  }
  return count;
}

} // namespace

double packed_row_elements(const Kernel& kernel, const Tiling& tiling) {
  const AxisSet axes = kernel.values[broadcast_factor(kernel, tiling)].axes;
  return tiling.tiles_in_task(kernel, axes) * (elements_in_tile(kernel, tiling, axes) + padding);
}

Scratch::Scratch(const Kernel& kernel, const Tiling& tiling) {
  const auto add = [&](double elements, int value) {
    const std::int64_t offset = runtime::aligned(bytes);
    bytes = offset + static_cast<std::int64_t>(elements) * size_of(kernel.values[value].type);
    return offset;
  };
  if (tiling.pack) add(elements_in_tile(kernel, tiling, kernel.values[tiling.panel].axes), tiling.panel);
  if (tiling.pack_rows) {
    const int rows = broadcast_factor(kernel, tiling);
    rows_offset = add(packed_row_elements(kernel, tiling), rows);
    row_tile_elements = static_cast<std::int64_t>(elements_in_tile(kernel, tiling, kernel.values[rows].axes)) + padding;
  }
  if (!tiling.ends_in_last_chunk(kernel)) return;
  const AxisSet outputs = kernel.spatial_axes();
  const double results = tiling.tiles_in_task(kernel, outputs) * elements_in_tile(kernel, tiling, outputs);
  if (4 * results * static_cast<double>(kernel.reductions.size()) > largest_results) return;
  for (const Kernel::Reduction& reduction : kernel.reductions) result_offsets.push_back(add(results, reduction.value));
}

} // namespace halograd::backend::cpu
