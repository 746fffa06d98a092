#include "backends/cpu/factor_traits.h"

#include <cmath>

#include "backends/cpu/blocking.h"
#include "backends/cpu/cycle_model.h"

namespace halograd::backend::cpu {
namespace {

/// The share of the first cache's sets that addresses so many bytes apart leave unused, as a factor.
double set_crowding(std::int64_t bytes) {
  constexpr auto way = static_cast<std::int64_t>(machine::page_bytes);
  return bytes == 0 ? 0 : static_cast<double>(std::gcd(bytes, way)) / machine::page_bytes;
}

} // namespace

Streams streams_of(const Kernel& kernel, const Tiling& tiling, const std::vector<int>& accesses) {
  Streams streams;
  for (const int number : accesses) {
    const Kernel::Access& access = kernel.accesses[number];
    if (kernel.axes_of(access) == 0) continue;
    const std::int64_t element = size_of(kernel.buffers[access.buffer].type);
    const std::vector<std::int64_t> lengths = step_lengths(kernel, access);
    std::vector<int> axes = iota_vector(0, kernel.spatial);
    std::ranges::sort(axes, {}, [&](int axis) { return lengths[axis]; });
    std::int64_t run = element;
    double count = 1;
    double crowding = 1;
    for (const int axis : axes) {
      const std::int64_t step = element * lengths[axis];
      const std::int64_t covered = std::min(tiling.tile_extent(axis), kernel.axes[axis].extent);
      if (step <= run) {
        run += (covered - 1) * step;
      } else {
        count *= static_cast<double>(covered);
        crowding *= std::max(static_cast<double>(covered) * set_crowding(step), 1.0);
      }
    }
    streams.shortest = std::min(streams.count > 0 ? streams.shortest : INFINITY, static_cast<double>(run));
    streams.count += count;
    streams.crowding = std::max(streams.crowding, crowding);
  }
  return streams;
}

Traits factor_traits(const Kernel& kernel, const Target& target, const Tiling& tiling) {
  const auto l1 = static_cast<double>(target.l1_bytes);
  const auto l2 = static_cast<double>(target.l2_bytes);
  const double chunk_share = tiling.chunk_points(kernel) / kernel.points(kernel.reduced_axes());
  Traits traits;
  for (const bool is_panel : {true, false}) {
    const int id = is_panel ? tiling.panel : broadcast_factor(kernel, tiling);
    const bool is_packed = is_panel ? tiling.pack : tiling.pack_rows;
    const AxisSet axes = kernel.values[id].axes;
    const int source = source_access(kernel, id);
    const double bytes = 4 * elements_of(kernel, id);
    const double in_tile = 4 * distinct_in_tile(tiling.tile, axes) * (is_panel ? tiling.lanes : 1);
    // What the reduction's loop reads is the copy, if there is one.
    const bool is_in_place = !is_packed && source >= 0;
    const std::int64_t step =
        is_in_place ? 4 * step_lengths(kernel, kernel.accesses[source]).back() : std::llround(in_tile);
    const Streams streams = is_in_place ? streams_of(kernel, tiling, {source}) : Streams{1, in_tile, 1};
    const auto add = [&](const char* name, double value) {
      traits.push_back({std::string(is_panel ? "factor.panel_" : "factor.rows_") + name, value});
    };
    add("l2", bytes / l2);
    add("task_l2", bytes * chunk_share / distinct_in_tile(tiling.parts, axes) / l2);
    add("uses", tiling.tiles_in_task(kernel, ~axes));
    add("passes", distinct_in_tile(tiling.parts, ~axes));
    add("step", static_cast<double>(step));
    add("streams", streams.count);
    add("sets_l1", std::max(in_tile, machine::page_bytes * set_crowding(step)) * tiling.chunk_points(kernel) / l1);
    if (is_panel)
      add("packing", (tiling.pack ? 1 : 0) + (tiling.pack_rows ? 2 : 0));
    else
      add("crowding", streams.crowding);
  }
  return traits;
}

} // namespace halograd::backend::cpu
