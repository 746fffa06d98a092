// The results of a reduction that is cut into chunks or split between tasks, while it is under way.

#include "backends/cpu/tile.h"

namespace halograd::backend::cpu {

HExpr TileCode::partial_index(const Place& place, const HExpr& split, const Point& point) const {
  std::vector<int> order = iota_vector(0, kernel_.spatial);
  std::stable_partition(order.begin(), order.end(), [&](int axis) { return axis != tiling_.vector_axis; });
  std::int64_t offset = 0;
  if (!scratch_.result_offsets.empty()) {
    std::int64_t size = 1;
    for (const int axis : order) {
      offset = offset * tiling_.tile_extent(axis) + point.offsets[axis];
      size *= tiling_.tile_extent(axis);
    }
    return ramp(wide(tile_number(place, kernel_.spatial_axes())) * int64(size) + int64(offset), point.lanes);
  }
  HExpr start = wide(split);
  for (const int axis : order) {
    start = start * int64(kernel_.axes[axis].extent) + wide(place.position[axis]);
    offset = offset * kernel_.axes[axis].extent + point.offsets[axis];
  }
  return ramp(start + int64(offset), point.lanes);
}

Stmt TileCode::update_partials(const Place& place, const Results& results) {
  const std::vector<Point> tile = points(place, kernel_.spatial_axes());
  const auto write = [&](bool first) {
    Emitter emitter(kernel_, place.position, names_);
    for (std::size_t p = 0; p < tile.size(); ++p) {
      const HExpr index = partial_index(place, place.split, tile[p]);
      for (int r = 0; r < std::ssize(kernel_.reductions); ++r) {
        const HExpr value = results(emitter, r, p);
        emitter.add(store(partials_name(r), index,
                          first ? value : emitter.combined(r, value, load(type_of(r), partials_name(r), index))));
      }
    }
    return emitter.finish();
  };
  const Stmt first = Loops::when(place.is_first_chunk, [&] { return write(true); });
  return sequence({first, Loops::when(!place.is_first_chunk, [&] { return write(false); })});
}

Stmt TileCode::finish(const Place& place) {
  const std::vector<Point> tile = points(place, kernel_.spatial_axes());
  return with_accumulators(tile, 0, [&](const Accumulators& sums) {
    const Stmt add_partials = loops_.over({0, tiling_.split}, [&](const HExpr& split) {
      Emitter emitter(kernel_, place.position, names_);
      for (int r = 0; r < std::ssize(sums); ++r) {
        for (std::size_t p = 0; p < tile.size(); ++p) {
          const HExpr partial = load(type_of(r), partials_name(r), partial_index(place, split, tile[p]));
          emitter.add(sums[r][p][0].set(emitter.combined(r, partial, sums[r][p][0].get())));
        }
      }
      return emitter.finish();
    });
    return sequence(
        {add_partials, make_stores(place, [&](Emitter&, int r, std::size_t p) { return sums[r][p][0].get(); })});
  });
}

Stmt TileCode::end_chunk(const Place& place, const Accumulators& sums) {
  const std::vector<Point> tile = points(place, kernel_.spatial_axes());
  const auto for_each_sum = [&](const std::function<Stmt(Emitter&, int, const Accumulator&, const HExpr&)>& body) {
    Emitter emitter(kernel_, place.position, names_);
    for (std::size_t p = 0; p < tile.size(); ++p) {
      for (int r = 0; r < std::ssize(sums); ++r)
        emitter.add(body(emitter, r, sums[r][p].back(), partial_index(place, 0, tile[p])));
    }
    return emitter.finish();
  };
  const auto add_earlier = [&] {
    return for_each_sum([&](Emitter& emitter, int r, const Accumulator& sum, const HExpr& index) {
      return sum.set(emitter.combined(r, sum.get(), load(type_of(r), partials_name(r), index)));
    });
  };
  const Stmt keep = for_each_sum([&](Emitter&, int r, const Accumulator& sum, const HExpr& index) {
    return store(partials_name(r), index, sum.get());
  });
  const Stmt stores = make_stores(place, [&](Emitter&, int r, std::size_t p) { return sums[r][p].back().get(); });
  return sequence(
      {Loops::when(!place.is_first_chunk, add_earlier), hl::IfThenElse::make(place.is_last_chunk, stores, keep)});
}

} // namespace halograd::backend::cpu
