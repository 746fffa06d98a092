// A tile of a scatter, which adds into memory at every step of the reduction.

#include "backends/codegen/arithmetic.h"
#include "backends/cpu/tile.h"
#include "dsl/ir/support.h"

namespace halograd::backend::cpu {
namespace {

constexpr int listed_at_once = 1024; // steps
/// Owners take turns by stretches of 2^10 elements, so that they seldom share a cache line and small ids are spread.
constexpr int stretch_bits = 10;

} // namespace

Stmt TileCode::add_to_row(const Place& place, const Position& position) {
  const Kernel::Store& target = kernel_.stores[0];
  const Kernel::Access& access = kernel_.accesses[target.access];
  const DType type = kernel_.values[target.value].type;
  Emitter emitter(kernel_, position, names_);
  for (const Point& point : points(place, kernel_.spatial_axes())) {
    const HExpr index = emitter.index(access, point);
    const HExpr added = emitter.vector(target.value, point);
    emitter.add(store(buffer_name(access.buffer), index,
                      operation(ir::Op::Add, type, {load(type, buffer_name(access.buffer), index), added})));
  }
  return emitter.finish();
}

// The own steps are listed first, since a branch on each would be mispredicted, and others' rows would be prefetched.
Stmt TileCode::add_to_own_rows(const Place& place, const Position& position, const Interval& steps) {
  const int axis = kernel_.rank() - 1;
  const std::string list = names_.fresh("own_steps");
  const std::string count = names_.fresh("own_count");
  const Stmt listing = loops_.over(steps, [&](const HExpr& step) {
    Emitter emitter(kernel_, with(position, axis, step), names_);
    const HExpr index =
        emitter.index(kernel_.accesses[kernel_.stores[0].access], {std::vector<std::int64_t>(kernel_.rank())});
    const HExpr owner = as_int(index >> int64(stretch_bits)) & int32(tiling_.owners - 1);
    const HExpr found = emitter.bind(load(i32, count, 0));
    emitter.add(store(list, found, step));
    emitter.add(store(count, 0, found + Halide::cast<std::int32_t>(owner == place.split)));
    return emitter.finish();
  });
  const Stmt adding = loops_.with(load(i32, count, 0), [&](const HExpr& found) {
    return loops_.over({0, found}, [&](const HExpr& i) {
      const auto at = [&](const HExpr& entry, const std::function<Stmt(const Position&)>& body) {
        return loops_.with(load(i32, list, entry), [&](const HExpr& step) { return body(with(position, axis, step)); });
      };
      const auto fetch = [&](const Position& later) {
        return prefetch(kernel_, lookaheads(kernel_, tiling_), 0, later, points(place, kernel_.spatial_axes()), names_);
      };
      return sequence(
          {tiling_.prefetch > 0 ? at(Halide::min(i + int32(tiling_.prefetch), found - 1), fetch) : nothing(),
           at(i, [&](const Position& own) { return add_to_row(place, own); })});
    });
  });
  return allocate(list, i32, listed_at_once, allocate(count, i32, 1, sequence({store(count, 0, 0), listing, adding})));
}

Stmt TileCode::scatter(const Place& place) {
  std::vector<int> axes = reduced_axes();
  if (tiling_.owners == 1) {
    return reduction_loops(place, axes, {1}, -1, [&](const Position& position, int) {
      return sequence({look_ahead(true, position, points(place, kernel_.spatial_axes())), add_to_row(place, position)});
    });
  }
  const Interval& all = place.ranges[axes.back()];
  axes.pop_back();
  return reduction_loops(place, axes, {1}, -1, [&](const Position& position, int) {
    return loops_.over({0, (all.end - all.begin - 1) / listed_at_once + 1}, [&](const HExpr& turn) {
      const HExpr begin = all.begin + turn * listed_at_once;
      return add_to_own_rows(place, position, {begin, begin + Halide::min(all.end - begin, listed_at_once)});
    });
  });
}

} // namespace halograd::backend::cpu
