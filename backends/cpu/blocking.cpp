#include "backends/cpu/blocking.h"

#include <cmath>

namespace halograd::backend::cpu {
namespace {

using Values = std::vector<std::int64_t>;

/// Cuts the axes in `set`, the outermost first, into about `wanted` parts in all.
void cut(const Kernel& kernel, const Tiling& tiling, AxisSet set, double wanted, Values& parts) {
  for (int axis = 0; axis < kernel.spatial; ++axis) {
    if (!has_axis(set, axis)) continue;
    const std::int64_t tiles = tiling.tile_count(kernel, axis);
    parts[axis] = std::clamp<std::int64_t>(static_cast<std::int64_t>(std::ceil(wanted)), 1, tiles);
    wanted /= static_cast<double>(parts[axis]);
  }
}

} // namespace

double elements_of(const Kernel& kernel, int id) {
  const Kernel::Value& value = kernel.values[id];
  const double points = kernel.points(value.axes);
  if (value.access < 0) return points;
  return std::min(points, static_cast<double>(kernel.buffers[kernel.accesses[value.access].buffer].elements));
}

Values cache_parts(const Kernel& kernel, const Target& target, const Tiling& tiling, std::int64_t tasks) {
  struct Operand {
    double bytes;
    AxisSet axes;
  };
  std::vector<Operand> operands;
  const double chunk_fraction = tiling.chunk_points(kernel) / kernel.points(kernel.reduced_axes());
  for (const int id : kernel.inner_values()) {
    if (kernel.values[id].access >= 0)
      operands.push_back({4 * elements_of(kernel, id) * chunk_fraction, kernel.values[id].axes});
  }
  Values parts(kernel.spatial, 1);
  const auto product = [&](AxisSet set) { return distinct_in_tile(parts, set); };
  // What a task reads more than once, and what all tasks read together.
  const auto reused = [&] {
    double bytes = 0;
    for (const Operand& o : operands) bytes += (~o.axes & kernel.spatial_axes()) != 0 ? o.bytes / product(o.axes) : 0;
    return bytes;
  };
  const auto traffic = [&] {
    double bytes = 4 * kernel.points(kernel.spatial_axes()) * static_cast<double>(kernel.stores.size());
    for (const Operand& o : operands)
      bytes += o.bytes * product(~o.axes) * (tiling.pack && o.axes == kernel.values[tiling.panel].axes ? 4 : 1);
    return bytes;
  };
  while (product(kernel.spatial_axes()) < static_cast<double>(tasks) ||
         reused() > 0.6 * static_cast<double>(target.l2_bytes)) {
    Values best;
    double least = INFINITY;
    for (int axis = 0; axis < kernel.spatial; ++axis) {
      const std::int64_t before = parts[axis];
      parts[axis] = std::min(2 * before, tiling.tile_count(kernel, axis));
      // Cutting an outer axis keeps each thread's memory in one piece, so an inner one must be clearly better.
      if (parts[axis] > before && traffic() < least / 1.25) std::tie(best, least) = std::pair(parts, traffic());
      parts[axis] = before;
    }
    if (best.empty()) break;
    parts = best;
  }
  return parts;
}

bool is_large_product(const Kernel& kernel, const Target& target, const Tiling& tiling) {
  constexpr double shortest_sum = 32;
  if (tiling.panel < 0 || kernel.points(kernel.reduced_axes()) < shortest_sum) return false;
  const double largest =
      std::max(elements_of(kernel, tiling.panel), elements_of(kernel, broadcast_factor(kernel, tiling)));
  return 4 * largest > 0.5 * static_cast<double>(target.l2_bytes);
}

Values product_parts(const Kernel& kernel, const Target& target, const Tiling& tiling, std::int64_t tasks) {
  constexpr double fewest_panels = 6;       // of a task, which reads or packs its rows once for them all
  constexpr double largest_results = 2.2e6; // bytes
  const AxisSet in_panel = kernel.values[tiling.panel].axes & kernel.spatial_axes();
  const AxisSet in_rows = kernel.values[broadcast_factor(kernel, tiling)].axes & kernel.spatial_axes();
  const AxisSet rows = kernel.spatial_axes() & ~in_panel;
  const AxisSet columns = in_panel & ~in_rows;
  const AxisSet products = in_panel & in_rows;

  // Each part of the rows takes all panels again, so there are only as many as the cache demands.
  const double chunk_share = tiling.chunk_points(kernel) / kernel.points(kernel.reduced_axes());
  const double row_bytes =
      4 * elements_of(kernel, broadcast_factor(kernel, tiling)) * chunk_share / kernel.points(products);
  double row_parts = std::ceil(row_bytes / (1.2 * static_cast<double>(target.l2_bytes)));
  const double results = tiling.chunk_axis >= 0 ? 4 * kernel.points(rows | columns) : 0;
  const double wanted = static_cast<double>(tasks) / kernel.points(products);
  const double panels = kernel.points(columns) / static_cast<double>(tiling.panel_width(kernel));
  double column_parts =
      std::max(std::ceil(results / row_parts / largest_results),
               std::min(std::ceil(wanted / row_parts), std::max(std::floor(panels / fewest_panels), 1.0)));
  row_parts = std::max(row_parts, std::min(std::ceil(wanted / column_parts), std::floor(kernel.points(rows) / 192)));
  // The threads should finish together.
  const auto threads = static_cast<double>(tasks > 1 ? target.threads : 1);
  const auto is_uneven = [&] {
    const double all = row_parts * column_parts * kernel.points(products) * tiling.split;
    return std::ceil(all / threads) * threads > 1.05 * all;
  };
  while (is_uneven() && column_parts + 1 <= panels / 2) ++column_parts;
  while (is_uneven() && row_parts < kernel.points(rows) / 8) ++row_parts;

  Values parts(kernel.spatial, 1);
  cut(kernel, tiling, products, kernel.points(products), parts);
  cut(kernel, tiling, rows, row_parts, parts);
  cut(kernel, tiling, columns, column_parts, parts);
  return parts;
}

} // namespace halograd::backend::cpu
