#include "backends/cpu/traffic.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/kernel/traits.h"

namespace halograd::backend::cpu {

Traffic::Traffic(const Kernel& kernel, const Tiling& tiling) : kernel_(kernel) {
  const int packed = tiling.pack ? kernel.values[tiling.panel].access : -1;
  const int packed_rows = tiling.pack_rows ? kernel.values[broadcast_factor(kernel, tiling)].access : -1;
  std::vector<bool> seen(kernel.buffers.size());
  for (int i = 0; i < std::ssize(kernel.accesses); ++i) {
    const Kernel::Access& access = kernel.accesses[i];
    if (!seen[access.buffer]) add_operand(access, i == packed || i == packed_rows);
    seen[access.buffer] = true;
  }

  const auto extent = [&](int axis) { return kernel.points(only(axis)); };
  Level& tile = levels_.emplace_back(kernel.rank(), 1);
  for (int axis = 0; axis < kernel.spatial; ++axis)
    tile[axis] = std::min(static_cast<double>(tiling.tile_extent(axis)), extent(axis));
  const auto in_task = [&](int axis) {
    if (axis >= kernel.spatial) return extent(axis) / (axis == kernel.spatial ? tiling.split : 1);
    return extent(axis) / static_cast<double>(tiling.parts[axis]);
  };
  const auto add_spatial_loops = [&](bool panel_major, const auto& covered) {
    const AxisSet last = panel_major ? kernel.values[tiling.panel].axes : 0;
    for (const AxisSet axes : {~last, last}) {
      for (int axis = kernel.spatial - 1; axis >= 0; --axis) {
        if (has_axis(axes, axis)) add_loop(axis, covered(axis));
      }
    }
  };
  for (int axis = kernel.rank() - 1; axis >= kernel.spatial; --axis)
    add_loop(axis, std::min(static_cast<double>(tiling.chunk_extent(kernel, axis)), in_task(axis)));
  tile_level_ = levels_.size() - 1;
  add_spatial_loops(tiling.panel_major, in_task);
  for (int axis = kernel.rank() - 1; axis >= kernel.spatial; --axis) add_loop(axis, in_task(axis));
  task_level_ = levels_.size() - 1;
  add_spatial_loops(tiling.tasks_panel_major, extent);
  if (tiling.split > 1) add_loop(kernel.spatial, extent(kernel.spatial));
}

void Traffic::add_operand(const Kernel::Access& access, bool dense) {
  Operand operand{{}, static_cast<double>(size_of(kernel_.buffers[access.buffer].type)), dense};
  const std::vector<std::int64_t> lengths = step_lengths(kernel_, access);
  for (int axis = 0; axis < kernel_.rank(); ++axis) {
    if (lengths[axis] > 0) operand.steps.emplace_back(static_cast<double>(lengths[axis]) * operand.element_bytes, axis);
  }
  std::ranges::sort(operand.steps);
  operands_.push_back(std::move(operand));
}

void Traffic::add_loop(int axis, double covered) {
  if (covered <= levels_.back()[axis]) return;
  levels_.push_back(levels_.back());
  levels_.back()[axis] = covered;
}

Traffic::Footprint Traffic::footprint(const Level& level, const Cache& cache) const {
  Footprint total;
  double worst = 0;
  for (const Operand& operand : operands_) {
    // The memory is `outer * count` runs of bytes, of which `count` lie `pitch` apart.
    double run = operand.element_bytes;
    double pitch = 0;
    double count = 1;
    double outer = 1;
    auto common = static_cast<std::int64_t>(cache.way);
    for (const auto& [step, axis] : operand.steps) {
      if (level[axis] <= 1) continue;
      if (operand.dense) {
        run *= level[axis];
      } else if (pitch == 0 && step <= std::max(run, cache.line)) {
        run += (level[axis] - 1) * step;
      } else if (step < pitch * count) { // a window overlaps its neighbours
        count += (level[axis] - 1) * step / pitch;
      } else {
        outer *= count;
        std::tie(pitch, count) = std::pair(step, level[axis]);
        common = std::gcd(common, static_cast<std::int64_t>(step));
      }
    }
    const double lines = std::ceil(run / cache.line);
    total.lines += outer * count * lines;
    if (pitch > 0 && cache.way > 0) worst = std::max(worst, outer * count * static_cast<double>(common));
  }
  total.pressure = std::max(total.lines * cache.line, worst);
  return total;
}

double Traffic::fetched(const Level& level, const Cache& cache) const {
  const double points = std::accumulate(level.begin(), level.end(), 1.0, std::multiplies());
  return footprint(level, cache).lines * kernel_.points(kernel_.all_axes()) / points;
}

double Traffic::misses(const Cache& cache) const {
  // A loop keeps what it uses again if one of its rounds fits. Near the capacity, only a part of it stays.
  double expected = 0;
  double reached = 1;
  for (const Level& level : levels_) {
    const double load = footprint(level, cache).pressure / cache.bytes;
    const double fits = &level == &levels_.back() ? 0 : std::clamp(0.35 - std::log2(load) * 0.7, 0.0, 1.0);
    if (fits < reached) expected += (reached - fits) * fetched(level, cache);
    reached = std::min(reached, fits);
    if (reached == 0) break;
  }
  return expected;
}

} // namespace halograd::backend::cpu
