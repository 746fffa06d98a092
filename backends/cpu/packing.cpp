// Copies of a contraction's factors in scratch memory, in the order in which tiles read them.

#include <bit>

#include "backends/cpu/tile.h"

namespace halograd::backend::cpu {

HExpr TileCode::panel_index(const Place& place, const Position& position, const Point& point) const {
  const AxisSet axes = kernel_.values[tiling_.panel].axes;
  HExpr step = int64(0);
  std::int64_t offset = 0;
  for (const int axis : reduced_axes()) {
    if (!has_axis(axes, axis)) continue;
    step = step * int64(tiling_.chunk_extent(kernel_, axis)) + wide(position[axis]) - wide(place.ranges[axis].begin);
    offset = offset * tiling_.chunk_extent(kernel_, axis) + point.offsets[axis];
  }
  for (int axis = 0; axis < kernel_.spatial; ++axis) {
    if (has_axis(axes, axis) && axis != tiling_.vector_axis) offset = offset * tiling_.tile[axis] + point.offsets[axis];
  }
  offset = offset * tiling_.tile_extent(tiling_.vector_axis) + point.offsets[tiling_.vector_axis];
  return ramp(step * int64(tiling_.panel_width(kernel_)) + int64(offset), point.lanes);
}

Stmt TileCode::pack(const Place& place) {
  const Kernel::Value& panel = kernel_.values[tiling_.panel];
  std::vector<int> order = reduced_axes();
  std::erase_if(order, [&](int axis) { return !has_axis(panel.axes, axis); });
  const int across = transposable_axis(kernel_, tiling_.panel);
  const bool transposes = across >= 0 && std::has_single_bit(static_cast<unsigned>(tiling_.lanes));
  if (transposes) std::stable_partition(order.begin(), order.end(), [&](int axis) { return axis != across; });

  const StepBody copy = [&](const Position& position, int step) {
    Emitter emitter(kernel_, position, names_);
    for (Point point : points(place, panel.axes)) {
      // A short vector is transposed too, with its last row repeated. LLVM can take minutes over hundreds of gathers.
      const bool is_square = step > 1 && point.lanes > 1;
      std::vector<HExpr> vectors;
      for (int i = 0; i < step; ++i) {
        Point source = point;
        if (is_square) {
          source = {point.offsets, across, step};
          source.offsets[tiling_.vector_axis] += std::min(i, point.lanes - 1);
        } else {
          source.offsets[order.back()] = i;
        }
        vectors.push_back(emitter.vector(tiling_.panel, source));
      }
      if (is_square) transpose(vectors, emitter);
      for (const HExpr& vector : vectors) {
        emitter.add(
            store(scratch_name, panel_index(place, position, point),
                  vector.type().lanes() > point.lanes ? hl::Shuffle::make_slice(vector, 0, 1, point.lanes) : vector));
        ++point.offsets[order.back()];
      }
    }
    return emitter.finish();
  };
  return reduction_loops(place, order, {transposes ? tiling_.lanes : 1, 1}, -1, copy);
}

bool TileCode::packs_rows_lengthwise() const {
  return transposable_axis(kernel_, broadcast_factor(kernel_, tiling_)) == kernel_.rank() - 1;
}

HExpr TileCode::rows_index(const Place& place, const Position& position, const Point& point) const {
  const AxisSet axes = kernel_.values[broadcast_factor(kernel_, tiling_)].axes;
  std::vector<int> order = iota_vector(0, kernel_.rank());
  if (!packs_rows_lengthwise()) std::ranges::rotate(order, order.begin() + kernel_.spatial);
  HExpr start = int64(0);
  std::int64_t offset = 0;
  for (const int axis : order) {
    if (!has_axis(axes, axis)) continue;
    const bool is_reduced = axis >= kernel_.spatial;
    const std::int64_t extent = is_reduced ? tiling_.chunk_extent(kernel_, axis) : tiling_.tile[axis];
    start = start * int64(extent);
    if (is_reduced) start = start + wide(position[axis]) - wide(place.ranges[axis].begin);
    offset = offset * extent + point.offsets[axis];
  }
  return ramp(wide(tile_number(place, axes)) * int64(scratch_.row_tile_elements) + start + int64(offset), point.lanes);
}

Stmt TileCode::pack_rows(const Place& place, const EachTile& each_tile) {
  const int rows = broadcast_factor(kernel_, tiling_);
  const AxisSet axes = kernel_.values[rows].axes;
  const auto copy = [&](const Place& at, const std::vector<Point>& vectors) {
    Emitter emitter(kernel_, at.position, names_);
    for (const Point& point : vectors)
      emitter.add(store(rows_name, rows_index(at, at.position, point), emitter.vector(rows, point)));
    return emitter.finish();
  };
  const auto each_step = [&](const Place& at, int lanes, const std::function<Stmt(const Place&, int step)>& body) {
    std::vector<int> order = reduced_axes();
    std::erase_if(order, [&](int axis) { return !has_axis(axes, axis); });
    return reduction_loops(at, order, {lanes, 1}, -1, [&](const Position& position, int step) {
      Place inner = at;
      inner.position = position;
      return body(inner, step);
    });
  };
  // Either way the innermost loop follows the source's memory.
  if (packs_rows_lengthwise()) {
    return each_tile(place, [&](const Place& tile) {
      return each_step(tile, tiling_.lanes, [&](const Place& at, int step) {
        std::vector<Point> vectors = points(at, axes);
        for (Point& point : vectors) std::tie(point.vector_axis, point.lanes) = std::pair(kernel_.rank() - 1, step);
        return copy(at, vectors);
      });
    });
  }
  int across = -1;
  for (int axis = 0; axis < kernel_.spatial; ++axis)
    across = has_axis(axes, axis) && tiling_.tile[axis] > 1 ? axis : across;
  return each_step(place, 1, [&](const Place& step, int) {
    return each_tile(step, [&](const Place& at) {
      std::vector<Point> vectors;
      for (Point point : points(at, axes)) {
        if (across >= 0) { // pieces of 4, 2 and 1 are single instructions
          const auto left = static_cast<unsigned>(at.tile_size[across] - point.offsets[across]);
          if (point.offsets[across] % 4 != 0 && (left > 1 || point.offsets[across] % 2 != 0)) continue;
          point.vector_axis = across;
          point.lanes = static_cast<int>(std::min(std::bit_floor(left), 4U));
        }
        vectors.push_back(point);
      }
      return copy(at, vectors);
    });
  });
}

} // namespace halograd::backend::cpu
