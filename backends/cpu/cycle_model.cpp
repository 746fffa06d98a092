#include "backends/cpu/cycle_model.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/blocking.h"
#include "backends/cpu/lanes.h"

namespace halograd::backend::cpu {
namespace {

/// The short axes of a map that choose between formulas, as those of a concatenation or a small transform do.
AxisSet selector_axes(const Kernel& kernel) {
  constexpr std::int64_t longest = 6;
  AxisSet found = 0;
  for (const Kernel::Value& value : kernel.values) {
    if (value.op != ir::Op::Select || !kernel.reductions.empty() || kernel.scatters) continue;
    const AxisSet axes = kernel.values[value.args[0]].axes;
    const bool is_guard = kernel.values[value.args[2]].op == ir::Op::Const;
    if (is_guard || !std::has_single_bit(axes)) continue;
    const Kernel::Axis& axis = kernel.axes[std::countr_zero(axes)];
    if (axis.count < 0 && axis.extent <= longest && kernel.points(found | axes) <= most_points_in_map_tile)
      found |= axes;
  }
  return found;
}

/// The tile that spans a map's selector axes, and so has each formula once and no choice left to make. It is all ones
/// if there are none, or if too many stores would go lane by lane: LLVM takes minutes over 576 to one buffer.
std::vector<double> spanning_tile(const Kernel& kernel, int vector_axis, double lanes) {
  constexpr double most_single_stores = 150;
  AxisSet spanned = selector_axes(kernel) & ~only(vector_axis);
  const bool scatters_lanes = std::ranges::any_of(kernel.stores, [&](const Kernel::Store& store) {
    return vector_axis >= 0 && !kernel.is_contiguous(kernel.accesses[store.access], vector_axis);
  });
  if (scatters_lanes && lanes * kernel.points(spanned) > most_single_stores) spanned = 0;
  std::vector<double> tile(kernel.spatial);
  for (int axis = 0; axis < kernel.spatial; ++axis) tile[axis] = kernel.points(spanned & only(axis));
  return tile;
}

/// The further cache lines that each step of a contraction takes its broadcast factor from, if the next step cannot use
/// them again.
double fresh_lines(const Kernel& kernel, const Tiling& tiling, const std::vector<int>& tile) {
  if (tiling.panel < 0) return 0;
  const int other = broadcast_factor(kernel, tiling);
  if (kernel.values[other].access < 0 || transposable_axis(kernel, other) >= 0) return 0;
  const Kernel::Access& access = kernel.accesses[kernel.values[other].access];
  AxisSet apart = 0;
  for (int axis = 0; axis < kernel.spatial; ++axis) apart |= std::abs(access.strides[axis]) >= 16 ? only(axis) : 0;
  return distinct_in_tile(tile, apart) - 1;
}

} // namespace

CycleModel::CycleModel(const Kernel& kernel, const Target& target)
    : kernel_(kernel), target_(target), inner_(kernel.inner_values()), outer_(kernel.outer_values()),
      factors_(kernel.factors()) {
  // Factors that are converted get packed, which takes the conversion out of a tile's loop.
  const auto is_converted = [&](int id) { return kernel.values[id].access < 0 && source_access(kernel, id) >= 0; };
  if (std::ranges::none_of(factors_, is_converted)) return;
  std::vector<int> roots;
  if (kernel.reductions[0].guard >= 0) roots.push_back(kernel.reductions[0].guard);
  for (const int id : factors_) (is_converted(id) ? packed_ : roots).push_back(id);
  inner_ = kernel.needed_for(roots);
  inner_.insert(inner_.end(), packed_.begin(), packed_.end());
  inner_.push_back(kernel.reductions[0].value);
}

TileWork CycleModel::tile_work(const Tiling& tiling, const std::vector<double>& tile) const {
  TileWork work{.points = distinct_in_tile(tile, kernel_.spatial_axes())};
  work.accumulators = work.points * static_cast<double>(kernel_.reductions.size());
  work.additions = factors_.empty() ? work.accumulators : 0;
  const auto is_gather = [&](int number, bool inner) {
    const Kernel::Access& access = kernel_.accesses[number];
    // Vectors along the reduction are folded when it ends, so the epilogue is scalar.
    return (inner || tiling.vector_axis < kernel_.spatial) && has_axis(kernel_.axes_of(access), tiling.vector_axis) &&
           !kernel_.is_contiguous(access, tiling.vector_axis);
  };
  const auto count = [&](Work& part, int id, bool inner) {
    const Kernel::Value& value = kernel_.values[id];
    const double times = distinct_in_tile(tile, value.axes);
    if (inner && ((tiling.pack && id == tiling.panel) || std::ranges::count(packed_, id) > 0))
      part.loads += times;
    else if (value.access >= 0)
      (is_gather(value.access, inner) ? part.gathers : part.loads) += times;
    else
      (is_float(value.type) || has_axis(value.axes, tiling.vector_axis) ? part.operations : part.integers) +=
          times * ir::info(value.op).cost;
  };
  const AxisSet reduced = kernel_.reduced_axes();
  for (const int id : inner_) {
    const AxisSet axes = kernel_.values[id].axes;
    if (axes == 0 && !is_float(kernel_.values[id].type))
      continue; // such as where a loop is, which a whole kernel shares
    count(reduced != 0 && (axes & reduced) == 0 ? work.invariant : work.step, id, true);
  }
  if (tiling.lane_axis >= 0) work.step.loads -= saved_loads(tiling, tile, tiling.unroll, tiling.pack_rows);
  for (const int id : outer_) count(work.epilogue, id, false);
  for (const Kernel::Store& store : kernel_.stores) // a store costs two loads
    (is_gather(store.access, kernel_.scatters) ? work.stores.gathers : work.stores.loads) += 2 * work.points;
  return work;
}

double CycleModel::saved_loads(const Tiling& tiling, const std::vector<double>& tile, int unroll,
                               bool is_packed) const {
  const std::optional<LaneUse> use = lane_use(kernel_, target_, tiling, tile, unroll, is_packed);
  return use ? distinct_in_tile(tile, kernel_.values[broadcast_factor(kernel_, tiling)].axes) - use->loads : 0;
}

double CycleModel::live_registers(const std::vector<double>& tile, int copies) const {
  const auto held = [&](int factor) { return distinct_in_tile(tile, kernel_.values[factors_[factor]].axes); };
  return distinct_in_tile(tile, kernel_.spatial_axes()) * static_cast<double>(kernel_.reductions.size()) * copies + 1 +
         (factors_.empty() ? 0 : std::min(held(0), held(1)));
}

double CycleModel::cycles_with_vector_axis(int axis) const {
  const double extent = kernel_.points(only(axis));
  const double lanes = extent / std::ceil(extent / target_.lanes); // on average
  TileWork work = tile_work({.vector_axis = axis}, spanning_tile(kernel_, axis, lanes));
  // A tile of several vectors shares its index arithmetic.
  if (!kernel_.reductions.empty() && axis < kernel_.spatial) {
    for (Work* part : {&work.step, &work.invariant}) part->integers /= std::min(extent / lanes, 8.0);
  }
  const auto per_point = [&](const Work& part) { return part.serial_cycles(lanes) / work.points; };
  const double steps = kernel_.points(kernel_.all_axes()) / lanes;
  if (kernel_.scatters) return steps * per_point(work.step + work.invariant + work.stores + work.stores);

  double cycles = steps * (per_point(work.step + work.invariant) + work.accumulators / machine::issue_width);
  if (const int id = panel_factor(kernel_, axis); id >= 0) {
    // Register tiles hide the loads, and a panel is fetched once however many rows use it.
    const Kernel::Value& panel = kernel_.values[id];
    const int source = source_access(kernel_, id);
    const bool is_gather = source >= 0 && !kernel_.is_contiguous(kernel_.accesses[source], axis);
    const double fetch = std::min(is_gather ? lanes : ir::info(panel.op).cost / machine::issue_width,
                                  transposable_axis(kernel_, id) >= 0 ? machine::transposed_copy : lanes);
    // A transposed panel of one vector leaves the other factor a load for every product.
    const double slowdown = is_gather && extent <= target_.lanes ? 1.5 : 1;
    cycles = slowdown * steps / machine::issue_width + kernel_.points(panel.axes) / lanes * fetch;
  } else if (!factors_.empty()) {
    cycles -= steps * 1.3; // the product fuses with the addition, and tiles share loads
  }
  const double outputs = kernel_.points(kernel_.spatial_axes());
  const double ending = per_point(work.epilogue + work.stores);
  return cycles + (axis >= kernel_.spatial ? outputs * (6 + ending) : outputs / lanes * ending);
}

/// Cycles for one tile and one step of the reduction.
double CycleModel::step_cycles(const Tiling& tiling, const std::vector<double>& tile) const {
  const double points = distinct_in_tile(tile, kernel_.spatial_axes());
  // Each tile of a scatter goes through all ids again, and waits for a row at each.
  if (kernel_.scatters) return points * kernel_.cost(outer_) + 10;
  // Without a reduction no value is used twice, and two vectors are enough to hide the loop.
  if (kernel_.reductions.empty()) return points * (kernel_.cost(outer_) + (points > 2 ? 0.6 : 0)) + 1;
  const TileWork work = tile_work(tiling, tile);
  Work step = work.step + work.invariant;
  // A long innermost loop leaves the index arithmetic of the other axes outside.
  const auto is_hoisted = [&](int id) {
    return is_float(kernel_.values[id].type) || !has_axis(kernel_.values[id].axes, kernel_.rank() - 1);
  };
  if (kernel_.rank() > kernel_.spatial && kernel_.axes.back().extent >= 8 && std::ranges::all_of(inner_, is_hoisted))
    step.integers /= static_cast<double>(kernel_.axes.back().extent);
  // Neither packing nor unrolling is decided yet.
  const int unroll = kernel_.rank() > kernel_.spatial && kernel_.axes.back().extent >= 4 ? 4 : 1;
  const std::optional<LaneUse> by_lane = lane_use(kernel_, target_, tiling, tile, unroll, !packed_.empty());
  const double loads = step.loads + step.gathers - saved_loads(tiling, tile, unroll, !packed_.empty());
  // A guard that is the same over a tile becomes a branch; any other costs a blend for each point.
  const int guard = kernel_.reductions[0].guard;
  const double blends = guard >= 0 && distinct_in_tile(tile, kernel_.values[guard].axes) > 1 ? 2 * points : 0;
  const double operations = step.operations + step.integers + work.additions + blends;
  const double busiest = std::max(std::max(loads, operations) / machine::issue_width, machine::multiply_add_latency);

  const double panel_loads = tiling.panel < 0 ? 0 : distinct_in_tile(tile, kernel_.values[tiling.panel].axes);
  const double steps = std::min(kernel_.points(kernel_.reduced_axes()), machine::preferred_chunk);
  const bool misses_l1 = 4 * panel_loads * tiling.lanes * steps > static_cast<double>(target_.l1_bytes);
  // For Arm, LLVM starts loads early, which takes further registers. Its cores have few slots to spare for loads.
  const bool is_narrow = target_.multiplies_by_lane && tiling.panel >= 0;
  const double live = by_lane ? by_lane->registers : live_registers(tile, 1) + (factors_.empty() ? 1 : 0);
  const bool spills = live + (is_narrow ? machine::spare_registers : 0) > target_.registers;
  return (busiest + (is_narrow ? 0.3 : 0.05) * loads + 0.1 * (misses_l1 ? panel_loads : 0) + 0.1) * (spills ? 1.5 : 1);
}

/// Cycles for one step of the reduction over all tiles, the ragged ones included, along the axes from `axis` on.
double CycleModel::sweep_cycles(const Tiling& tiling, std::vector<double> tile, int axis) const {
  if (axis == kernel_.spatial) return step_cycles(tiling, tile);
  const auto units = static_cast<double>(tiling.vectors_along(kernel_, axis));
  const double full = std::floor(units / tile[axis]) * sweep_cycles(tiling, tile, axis + 1);
  tile[axis] = std::fmod(units, tile[axis]);
  return tile[axis] == 0 ? full : full + 1.02 * sweep_cycles(tiling, tile, axis + 1); // so that even tiles win ties
}

bool CycleModel::is_plausible(const std::vector<int>& tile) const {
  constexpr double most_unrolled = 700; // operations in one tile's code, which bounds compile time
  const double points = distinct_in_tile(tile, kernel_.spatial_axes());
  if (points == 1) return true;
  const int most_in_map = kernel_.scatters ? 16 : 4;
  if (points > (kernel_.reductions.empty() ? most_in_map : most_tile_points(kernel_, target_.registers))) return false;
  return points * (kernel_.cost(outer_) + (factors_.empty() ? kernel_.cost(inner_) : 0)) <= most_unrolled;
}

/// Adds the plausible ways to fill in the tile from `axis` on. Each tiled axis doubles the code for ragged edges, so
/// only `axes_left` more are tiled besides the vector axis.
void CycleModel::add_tiles(Tiling tiling, int axis, int axes_left, std::vector<std::vector<int>>& found) const {
  if (axis == kernel_.spatial) return found.push_back(std::move(tiling.tile));
  const bool is_vector = axis == tiling.vector_axis;
  const std::int64_t most = is_vector || axes_left > 0 ? tiling.vectors_along(kernel_, axis) : 1;
  for (int& extent = tiling.tile[axis]; extent <= most && is_plausible(tiling.tile); ++extent)
    add_tiles(tiling, axis + 1, axes_left - (!is_vector && extent > 1 ? 1 : 0), found);
}

std::vector<std::vector<int>> CycleModel::ranked_tiles(const Tiling& tiling) const {
  std::vector<std::vector<int>> tiles;
  add_tiles(tiling, 0, kernel_.reductions.empty() ? 0 : factors_.empty() ? 1 : 2, tiles);
  std::vector<std::pair<double, std::vector<int>>> ranked;
  for (const std::vector<int>& tile : tiles) {
    // Rows that lie close together share cache lines, so a tile across outer axes must be clearly better.
    double spread = 1;
    for (int axis = 0; axis < kernel_.spatial; ++axis)
      spread += tile[axis] > 1 && axis != tiling.vector_axis ? 0.02 * (kernel_.spatial - axis) : 0;
    // A large product packs its rows, and a narrow panel leaves room for a longer chunk.
    spread += is_large_product(kernel_, target_, tiling)
                  ? 0.005 * distinct_in_tile(tile, kernel_.values[tiling.panel].axes)
                  : 0.03 * fresh_lines(kernel_, tiling, tile);
    ranked.emplace_back(sweep_cycles(tiling, {tile.begin(), tile.end()}, 0) * spread, tile);
  }
  std::ranges::sort(ranked);
  std::ranges::transform(ranked, tiles.begin(), [](const auto& entry) { return entry.second; });
  const std::vector<double> spanning = spanning_tile(kernel_, tiling.vector_axis, tiling.lanes);
  if (distinct_in_tile(spanning, kernel_.spatial_axes()) > 1)
    tiles.emplace(tiles.begin(), spanning.begin(), spanning.end());
  return tiles;
}

} // namespace halograd::backend::cpu
