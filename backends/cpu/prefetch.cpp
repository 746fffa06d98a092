#include "backends/cpu/prefetch.h"

#include <bit>
#include <cmath>
#include <set>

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

} // namespace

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
