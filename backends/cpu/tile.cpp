#include "backends/cpu/tile.h"

#include <set>
#include <utility>

#include "backends/codegen/arithmetic.h"

namespace halograd::backend::cpu {
namespace {

Position first_step(const Place& place) {
  Position position = place.position;
  for (std::size_t axis = place.tile_size.size(); axis < position.size(); ++axis)
    position[axis] = place.ranges[axis].begin;
  return position;
}

/// The vector of 4, 2 or 1 lanes that holds `point`, among `extent` values along `axis`.
Point vector_around(Point point, int axis, std::int64_t extent) {
  std::int64_t& first = point.offsets[axis];
  point.lanes = first / 4 * 4 + 4 <= extent ? 4 : first / 2 * 2 + 2 <= extent ? 2 : 1;
  point.vector_axis = axis;
  first = first / point.lanes * point.lanes;
  return point;
}

} // namespace

std::vector<Point> TileCode::points(const Place& place, AxisSet axes) const {
  std::vector<Point> result{{std::vector<std::int64_t>(kernel_.rank())}};
  std::vector<int> order;
  for (int axis = 0; axis < kernel_.spatial; ++axis) {
    if (has_axis(axes, axis)) order.push_back(axis);
  }
  // The factor with fewer values in a tile varies fastest, so that it is the one that stays in registers.
  if (const std::vector<int> factors = kernel_.factors(); !factors.empty()) {
    const AxisSet first = kernel_.values[factors[0]].axes;
    const AxisSet second = kernel_.values[factors[1]].axes;
    const AxisSet streamed =
        distinct_in_tile(tiling_.tile, first) > distinct_in_tile(tiling_.tile, second) ? first : second;
    std::stable_partition(order.begin(), order.end(), [&](int axis) { return has_axis(streamed, axis); });
  }
  for (const int axis : order) {
    std::vector<Point> longer;
    for (Point point : result) {
      const int step = axis == tiling_.vector_axis ? tiling_.lanes : 1;
      for (; point.offsets[axis] < place.tile_size[axis]; point.offsets[axis] += step) {
        if (axis == tiling_.vector_axis) {
          point.vector_axis = axis;
          point.lanes = static_cast<int>(std::min<std::int64_t>(step, place.tile_size[axis] - point.offsets[axis]));
        }
        longer.push_back(point);
      }
    }
    result = std::move(longer);
  }
  return result;
}

HExpr TileCode::tile_number(const Place& place, AxisSet axes) const {
  HExpr number = 0;
  for (const int axis : tiling_.loop_order(kernel_, tiling_.panel_major)) {
    const auto count = static_cast<std::int64_t>(tiling_.tiles_in_task(kernel_, only(axis)));
    if (has_axis(axes, axis) && count > 1) number = number * int32(count) + place.tile_in_task[axis];
  }
  return number;
}

int TileCode::uniform_guard() const {
  if (kernel_.reductions.size() != 1 || kernel_.reductions[0].guard < 0) return -1;
  AxisSet varying = only(tiling_.vector_axis) | (tiling_.unroll > 1 ? only(kernel_.rank() - 1) : 0);
  for (int axis = 0; axis < kernel_.spatial; ++axis) varying |= tiling_.tile[axis] > 1 ? only(axis) : 0;
  const Kernel::Value& guard = kernel_.values[kernel_.reductions[0].guard];
  return (guard.axes & varying) == 0 ? kernel_.reductions[0].guard : -1;
}

Stmt TileCode::reduction_loops(const Place& place, const std::vector<int>& order, const std::vector<int>& steps,
                               int guard, const StepBody& body) {
  const std::function<Stmt(const Position&, std::size_t, bool, int)> nest =
      [&](const Position& position, std::size_t depth, bool untested, int step) {
        // The guard is tested as soon as the loops have fixed all that it depends on.
        if (untested && std::none_of(order.begin() + static_cast<std::ptrdiff_t>(depth), order.end(),
                                     [&](int axis) { return has_axis(kernel_.values[guard].axes, axis); })) {
          Emitter emitter(kernel_, position, names_);
          const HExpr holds = emitter.value(guard, {std::vector<std::int64_t>(kernel_.rank())});
          emitter.add(hl::IfThenElse::make(holds, nest(position, depth, false, step)));
          return emitter.finish();
        }
        if (depth == order.size()) return body(position, step);
        const int axis = order[depth];
        return loops_.in_steps(place.ranges[axis], depth + 1 == order.size() ? steps : std::vector{1},
                               [&](const HExpr& at, int size) {
                                 Position inner = position;
                                 inner[axis] = at;
                                 return nest(inner, depth + 1, untested, size);
                               });
      };
  return nest(place.position, 0, guard >= 0, 1);
}

Stmt TileCode::with_accumulators(const std::vector<Point>& tile, int copies,
                                 const std::function<Stmt(const Accumulators&)>& body) {
  Accumulators accumulators(kernel_.reductions.size());
  std::vector<Accumulator> all;
  for (int r = 0; r < std::ssize(accumulators); ++r) {
    for (const Point& point : tile) {
      std::vector<Accumulator>& own = accumulators[r].emplace_back();
      for (int copy = 0; copy <= copies; ++copy) {
        own.push_back({names_.fresh("sum"), type_of(r), copy < copies ? tiling_.lanes : point.lanes});
        all.push_back(own.back());
      }
    }
  }
  Stmt result = sequence({reset(accumulators), body(accumulators)});
  // Small allocations with constant indices become registers. Halide uses a freed one again for the same type, so the
  // type has the lanes: a short vector in a long one's place would be blended into it at every step.
  for (const Accumulator& a : all) result = allocate(a.name, a.type, a.lanes, result, a.lanes);
  return result;
}

Stmt TileCode::reset(const Accumulators& accumulators) const {
  std::vector<Stmt> statements;
  for (int r = 0; r < std::ssize(accumulators); ++r) {
    const HExpr first = constant(type_of(r), identity(kernel_.reductions[r].reducer, type_of(r)));
    for (const std::vector<Accumulator>& copies : accumulators[r]) {
      for (const Accumulator& one : copies) statements.push_back(one.set(first));
    }
  }
  return sequence(statements);
}

HExpr TileCode::folded(Emitter& emitter, int reduction, const Point& point, const HExpr& running, bool if_finite) {
  HExpr next = emitter.folded(reduction, point, running, if_finite);
  if (kernel_.reductions[reduction].guard < 0 || uniform_guard() >= 0) return next;
  return operation(ir::Op::Select, type_of(reduction),
                   {emitter.vector(kernel_.reductions[reduction].guard, point), next, running});
}

Stmt TileCode::accumulate(const Place& place, const Position& position, int step, const Accumulators& accumulators,
                          bool if_finite) {
  Emitter emitter(kernel_, position, names_, [&](int value, const Point& point) -> HExpr {
    const DType type = kernel_.values[value].type;
    if (const int axis = tiling_.lane_axis;
        axis >= 0 && point.lanes == 1 && value == broadcast_factor(kernel_, tiling_)) {
      const Point around = vector_around(point, axis, axis < kernel_.spatial ? place.tile_size[axis] : step);
      const auto lane = static_cast<int>(point.offsets[axis] - around.offsets[axis]);
      if (around.lanes > 1) return hl::Shuffle::make_extract_element(emitter.value(value, around), lane);
    }
    if (tiling_.pack && value == tiling_.panel) return load(type, scratch_name, panel_index(place, position, point));
    const bool is_packed_row = tiling_.pack_rows && value == broadcast_factor(kernel_, tiling_);
    return is_packed_row ? load(type, rows_name, rows_index(place, position, point)) : HExpr();
  });
  const std::vector<Point> tile = points(place, kernel_.spatial_axes());
  const int innermost = kernel_.rank() - 1;
  const bool in_vectors = tiling_.vector_axis >= kernel_.spatial && step >= tiling_.lanes;
  const int lanes = in_vectors ? tiling_.lanes : 1;
  std::vector<Point> visited;
  // A tile that ends in a short vector is visited backwards. If that vector were the last to use a broadcast, LLVM
  // would put its sum into the broadcast's register, and spill others.
  const bool backwards = tile.back().lanes < tile.front().lanes;
  for (int copy = 0; copy < step / lanes; ++copy) {
    for (std::size_t i = 0; i < tile.size(); ++i) {
      const std::size_t p = backwards ? tile.size() - 1 - i : i;
      Point point = tile[p];
      if (innermost >= kernel_.spatial) point.offsets[innermost] = std::int64_t{copy} * lanes;
      if (in_vectors) std::tie(point.vector_axis, point.lanes) = std::pair(innermost, lanes);
      visited.push_back(point);
      for (int r = 0; r < std::ssize(accumulators); ++r) {
        const Accumulator& sum = in_vectors ? accumulators[r][p][copy] : accumulators[r][p].back();
        emitter.add(sum.set(folded(emitter, r, point, sum.get(), if_finite)));
      }
    }
  }
  if (tiling_.fetch_rows) {
    constexpr std::int64_t next_line = 16;
    const Kernel::Access& rows = kernel_.accesses[kernel_.values[broadcast_factor(kernel_, tiling_)].access];
    ask_for_lines(kernel_, rows, visited, emitter, next_line + next_line / 2);
  }
  return sequence({look_ahead(true, position, visited), emitter.finish()});
}

Stmt TileCode::look_ahead(bool inner, const Position& position, const std::vector<Point>& points) {
  if (tiling_.prefetch == 0) return nothing();
  const std::vector<int> values = inner ? kernel_.inner_values() : kernel_.outer_values();
  std::vector<Lookahead> lookups = lookaheads(kernel_, tiling_);
  std::erase_if(lookups, [&](const Lookahead& lookup) {
    return !kernel_.scatters &&
           std::ranges::none_of(values, [&](int id) { return kernel_.values[id].access == lookup.access; });
  });
  return prefetch(kernel_, lookups, tiling_.prefetch, position, points, names_);
}

HExpr TileCode::may_store(const Place& place, const Point& point) const {
  HExpr live = hl::const_true();
  for (int axis = 0; kernel_.is_assigning_scatter && axis < kernel_.spatial; ++axis) {
    // A tile's first point is always live.
    if (kernel_.axes[axis].count < 0 || point.offsets[axis] == 0) continue;
    live = live && place.position[axis] + int32(point.offsets[axis]) < int32_variable(live_name(axis));
  }
  return live;
}

HExpr TileCode::total(Emitter& emitter, int reduction, const std::vector<Accumulator>& copies) const {
  if (copies.size() == 1) return copies.back().get();
  HExpr vectors = copies.front().get();
  for (std::size_t i = 1; i + 1 < copies.size(); ++i) vectors = emitter.combined(reduction, vectors, copies[i].get());
  const ir::Op op = combiner(kernel_.reductions[reduction].reducer);
  return emitter.combined(reduction, fold_lanes(op, type_of(reduction), vectors), copies.back().get());
}

Stmt TileCode::resum_if_not_finite(const Place& place, const Accumulators& sums) {
  const Kernel::Reduction& reduction = kernel_.reductions[0];
  if (!kernel_.values[reduction.value].no_nan) return nothing();
  // A non-finite second factor makes every sum that uses it non-finite, so checking one of those sums is enough.
  const AxisSet varying =
      kernel_.values[kernel_.factors()[1]].axes | (reduction.guard >= 0 ? kernel_.values[reduction.guard].axes : 0);
  const std::vector<Point> tile = points(place, kernel_.spatial_axes());
  std::vector<HExpr> samples;
  for (std::size_t p = 0; p < tile.size(); ++p) {
    if (tile[p].seen_by(varying).offsets != tile[p].offsets) continue;
    for (const Accumulator& copy : sums[0][p]) samples.push_back(copy.get());
  }
  // The recomputed sums must stay in memory, since in registers they would crowd out the first ones. So their address
  // is made to look to LLVM as if it moved with the loop.
  const std::string name = names_.fresh("exact_sums");
  const HExpr zero = Halide::reinterpret<std::int32_t>(hl::Variable::make(Halide::UInt(32), opaque_zero));
  int size = 0;
  const auto in_memory = [&](const HExpr& start) {
    Accumulators moved = sums;
    size = 0;
    for (std::vector<Accumulator>& copies : moved[0]) {
      for (Accumulator& one : copies) one = {name, one.type, one.lanes, start + std::exchange(size, size + one.lanes)};
    }
    return moved;
  };
  const int lanes = tiling_.vector_axis >= kernel_.spatial ? tiling_.lanes : 1;
  const Accumulators careful = in_memory(0);
  std::vector<Stmt> steps = {
      reset(careful),
      reduction_loops(place, reduced_axes(), {lanes, 1}, uniform_guard(), [&](const Position& at, int step) {
        return accumulate(place, at, step, in_memory(zero & at.back()), false);
      })};
  for (std::size_t p = 0; p < tile.size(); ++p) {
    for (std::size_t copy = 0; copy < sums[0][p].size(); ++copy)
      steps.push_back(sums[0][p][copy].set(careful[0][p][copy].get()));
  }
  return hl::IfThenElse::make(may_be_non_finite(samples), allocate(name, type_of(0), size, sequence(steps)));
}

Stmt TileCode::compute(const Place& place) {
  if (kernel_.scatters) return scatter(place);
  const bool along_vector = tiling_.vector_axis >= kernel_.spatial;
  const int lanes = along_vector ? tiling_.lanes : 1;
  // Testing each factor for zero would halve a contraction's speed.
  const bool assumes_finite = !kernel_.factors().empty();
  return with_accumulators(
      points(place, kernel_.spatial_axes()), along_vector ? tiling_.unroll : 0, [&](const Accumulators& sums) {
        const Stmt loops = reduction_loops(place, reduced_axes(), {lanes * tiling_.unroll, lanes, 1}, uniform_guard(),
                                           [&](const Position& position, int step) {
                                             return accumulate(place, position, step, sums, assumes_finite);
                                           });
        const Results results = [&](Emitter& emitter, int r, std::size_t p) { return total(emitter, r, sums[r][p]); };
        const Stmt ending = tiling_.ends_in_last_chunk(kernel_) ? end_chunk(place, sums)
                            : tiling_.has_partials()            ? update_partials(place, results)
                                                                : make_stores(place, results);
        const HExpr turn = tiling_.fetch_panel ? tile_number(place, ~kernel_.values[tiling_.panel].axes) : HExpr();
        return sequence(
            {Loops::when(place.is_last_chunk, [&] { return fetch_results(place); }),
             tiling_.fetch_panel ? fetch_next_panel(kernel_, tiling_, first_step(place), turn, names_) : nothing(),
             loops, assumes_finite ? resum_if_not_finite(place, sums) : nothing(), ending});
      });
}

Stmt TileCode::fetch_results(const Place& place) {
  if (!tiling_.fetch_results) return nothing();
  std::vector<int> accesses;
  for (const int id : kernel_.outer_values()) accesses.push_back(kernel_.values[id].access);
  for (const Kernel::Store& s : kernel_.stores) accesses.push_back(s.access);
  Emitter emitter(kernel_, place.position, names_);
  std::set<int> buffers;
  const auto is_uniform = [&](const auto& term) { return kernel_.values[term.value].axes == 0; };
  for (const int number : accesses) {
    if (number < 0) continue;
    // What many tiles read is in cache anyway, and an id may depend on the reduction.
    const Kernel::Access& access = kernel_.accesses[number];
    if (kernel_.axes_of(access) == kernel_.spatial_axes() && std::ranges::all_of(access.indirect, is_uniform) &&
        buffers.insert(access.buffer).second)
      ask_for_lines(kernel_, access, points(place, kernel_.spatial_axes()), emitter);
  }
  return emitter.finish();
}

Stmt TileCode::make_stores(const Place& place, const Results& results) {
  const std::vector<Point> tile = points(place, kernel_.spatial_axes());
  const std::vector<int> watched = kernel_.watched_values();
  std::vector<HExpr> finished(kernel_.reductions.size());
  Emitter emitter(kernel_, place.position, names_, [&](int value, const Point&) {
    const int reduction = kernel_.values[value].reduction;
    return reduction >= 0 ? finished[reduction] : HExpr();
  });
  for (std::size_t p = 0; p < tile.size(); ++p) {
    for (int r = 0; r < std::ssize(finished); ++r) finished[r] = results(emitter, r, p);
    // All loads come before the first store, which may overwrite what they read.
    for (const Kernel::Store& s : kernel_.stores) emitter.value(s.value, tile[p]);
    for (const Kernel::Store& s : kernel_.stores) {
      const Kernel::Access& access = kernel_.accesses[s.access];
      const Stmt stored =
          store(buffer_name(access.buffer), emitter.index(access, tile[p]), emitter.value(s.value, tile[p]));
      emitter.add(Loops::when(may_store(place, tile[p]), [&] { return Stmt(stored); }));
    }
    for (const int id : watched) {
      const Stmt noted = watch.note(emitter.value(id, tile[p]));
      emitter.add(Loops::when(may_store(place, tile[p]), [&] { return Stmt(noted); }));
    }
  }
  return sequence({look_ahead(false, place.position, tile), emitter.finish()});
}

} // namespace halograd::backend::cpu
