#include "backends/cpu/prefetch.h"

#include <set>

namespace halograd::backend::cpu {

Stmt prefetch(const Kernel& kernel, const std::vector<Lookahead>& lookups, std::int64_t distance,
              const Position& position, const std::vector<Point>& points, Names& names) {
  std::vector<Stmt> statements;
  for (const Lookahead& lookup : lookups) {
    const Kernel::Access& access = kernel.accesses[lookup.access];
    const DType type = kernel.buffers[access.buffer].type;
    // Ids past a count are stale but in bounds, and a row is always clamped to its table.
    std::int64_t last = kernel.axes[lookup.axis].extent - 1;
    for (const Point& point : points)
      last = std::min(last, kernel.axes[lookup.axis].extent - 1 - point.offsets[lookup.axis]);
    Position ahead = position;
    ahead[lookup.axis] =
        Halide::cast<std::int32_t>(Halide::min(wide(position[lookup.axis]) + int64(distance), int64(last)));
    Emitter emitter(kernel, ahead, names);
    std::set<Point> asked;
    for (const Point& point : points) {
      const Point first_lane = Point{point.offsets}.seen_by(kernel.axes_of(access));
      std::int64_t in_row = 0;
      for (int axis = 0; axis < kernel.rank(); ++axis) in_row += access.strides[axis] * first_lane.offsets[axis];
      if (in_row * size_of(type) % 64 != 0 || !asked.insert(first_lane).second) continue;
      const HExpr table = hl::Variable::make(Halide::Handle(), buffer_name(access.buffer));
      emitter.add(
          hl::Evaluate::make(hl::Call::make(halide_type(type == boolean ? u8 : type), hl::Call::prefetch,
                                            {table, emitter.index(access, first_lane), 1, 1}, hl::Call::Intrinsic)));
    }
    statements.push_back(emitter.finish());
  }
  return sequence(statements);
}

} // namespace halograd::backend::cpu
