#include "backends/cpu/prefetch.h"

#include <bit>
#include <cmath>
#include <set>

#include "backends/codegen/loops.h"

namespace halograd::backend::cpu {
namespace {

/// Halide's own prefetch is non-temporal, which on Intel's processors keeps a line out of the second cache and so makes
/// its next use slow. This calls LLVM's intrinsic, which Halide's runtime declares in every module.
Stmt ask_for_line(const HExpr& buffer, const HExpr& offset_bytes) {
  constexpr int for_reading = 0;
  constexpr int into_every_cache = 3;
  constexpr int as_data = 1;
  const HExpr address = Halide::reinterpret(Halide::Handle(), Halide::reinterpret<std::int64_t>(buffer) + offset_bytes);
  return hl::Evaluate::make(hl::Call::make(Halide::Int(32), "llvm.prefetch.p0",
                                           {address, for_reading, into_every_cache, as_data}, hl::Call::Extern));
}

/// The axis along which a task goes from one panel to the next, or -1.
int next_panel_axis(const Kernel& kernel, const Tiling& tiling) {
  int found = -1;
  for (int axis = 0; axis < kernel.spatial; ++axis)
    found =
        has_axis(kernel.values[tiling.panel].axes, axis) && tiling.tiles_in_task(kernel, only(axis)) > 1 ? axis : found;
  return found;
}

/// Loops that reach each cache line of a panel, as their extents and their strides in elements, innermost first.
std::vector<std::pair<std::int64_t, std::int64_t>> lines_of_panel(const Kernel& kernel, const Tiling& tiling) {
  const Kernel::Access& access = kernel.accesses[source_access(kernel, tiling.panel)];
  const std::int64_t line = 64 / size_of(kernel.buffers[access.buffer].type);
  std::vector<int> order = iota_vector(0, kernel.rank());
  std::ranges::sort(order, {}, [&](int axis) { return std::abs(access.strides[axis]); });
  std::int64_t run = 1;
  std::vector<std::pair<std::int64_t, std::int64_t>> loops(1);
  for (const int axis : order) {
    const std::int64_t extent = axis < kernel.spatial ? tiling.tile_extent(axis) : tiling.chunk_extent(kernel, axis);
    const std::int64_t stride = access.strides[axis];
    if (stride == 0 || extent == 1) continue;
    if (stride > 0 && stride <= std::max(run, line))
      run += (extent - 1) * stride;
    else
      loops.emplace_back(extent, stride);
  }
  loops[0] = {ir::ceil_div(run, line), line};
  return loops;
}

} // namespace

bool can_fetch_panel(const Kernel& kernel, const Tiling& tiling) {
  const int access = source_access(kernel, tiling.panel);
  return access >= 0 && tiling.panel_major && kernel.indirect_axes(kernel.accesses[access]) == 0 &&
         next_panel_axis(kernel, tiling) >= 0;
}

Stmt fetch_next_panel(const Kernel& kernel, const Tiling& tiling, const Position& position, const HExpr& turn,
                      Names& names) {
  const Kernel::Value& panel = kernel.values[tiling.panel];
  const Kernel::Access& access = kernel.accesses[source_access(kernel, tiling.panel)];
  const auto loops = lines_of_panel(kernel, tiling);
  std::int64_t lines = 1;
  for (const auto& [extent, stride] : loops) lines *= extent;
  const std::int64_t share = ir::ceil_div(lines, static_cast<std::int64_t>(tiling.tiles_in_task(kernel, ~panel.axes)));

  Emitter emitter(kernel, position, names);
  Point next{std::vector<std::int64_t>(kernel.rank())};
  const int axis = next_panel_axis(kernel, tiling);
  next.offsets[axis] = tiling.tile_extent(axis);
  const HExpr start = emitter.bind(emitter.index(access, next));
  const HExpr first = emitter.bind(turn * int32(share));
  emitter.add(Loops(names).over({first, Halide::min(first + int32(share), int32(lines))}, [&](const HExpr& line) {
    HExpr rest = Halide::cast<std::uint32_t>(line);
    HExpr offset = start;
    for (std::size_t i = 0; i < loops.size(); ++i) {
      const HExpr extent = hl::make_const(Halide::UInt(32), loops[i].first);
      offset = offset + wide(i + 1 < loops.size() ? rest % extent : rest) * int64(loops[i].second);
      rest = rest / extent;
    }
    return ask_for_line(hl::Variable::make(Halide::Handle(), buffer_name(access.buffer)),
                        offset * int64(size_of(kernel.buffers[access.buffer].type)));
  }));
  return emitter.finish();
}

void ask_for_lines(const Kernel& kernel, const Kernel::Access& access, const std::vector<Point>& points,
                   Emitter& emitter, std::int64_t ahead) {
  const DType type = kernel.buffers[access.buffer].type;
  const HExpr buffer = hl::Variable::make(Halide::Handle(), buffer_name(access.buffer));
  const AxisSet by_id = kernel.indirect_axes(access);
  std::set<std::pair<Point, std::int64_t>> asked;
  for (const Point& point : points) {
    const Point first_lane{point.offsets};
    std::int64_t in_row = 0;
    for (int axis = 0; axis < kernel.rank(); ++axis) in_row += access.strides[axis] * point.offsets[axis];
    if (!asked.emplace(first_lane.seen_by(by_id), ir::floor_div(in_row * size_of(type), 64)).second) continue;
    emitter.add(ask_for_line(buffer, (emitter.index(access, first_lane) + int64(ahead)) * int64(size_of(type))));
  }
}

Stmt prefetch(const Kernel& kernel, const std::vector<Lookahead>& lookups, std::int64_t distance,
              const Position& position, const std::vector<Point>& points, Names& names) {
  std::vector<Stmt> statements;
  for (const Lookahead& lookup : lookups) {
    // Ids past a count are stale but in bounds, and a row is always clamped to its table.
    std::int64_t last = kernel.axes[lookup.axis].extent - 1;
    for (const Point& point : points)
      last = std::min(last, kernel.axes[lookup.axis].extent - 1 - point.offsets[lookup.axis]);
    Position ahead = position;
    ahead[lookup.axis] = as_int(Halide::min(wide(position[lookup.axis]) + int64(distance), int64(last)));
    Emitter emitter(kernel, ahead, names);
    ask_for_lines(kernel, kernel.accesses[lookup.access], points, emitter);
    statements.push_back(emitter.finish());
  }
  return sequence(statements);
}

std::vector<Lookahead> lookaheads(const Kernel& kernel, const Tiling& tiling) {
  std::vector<Lookahead> found;
  for (const int number : kernel.lookups()) {
    const Kernel::Access& access = kernel.accesses[number];
    const AxisSet by_id = kernel.indirect_axes(access);
    if (by_id == 0 || has_axis(by_id, tiling.vector_axis)) continue;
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
