#include "backends/cpu/estimate.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace halograd::backend::cpu {
namespace {

constexpr double issue_width = 2;     // loads, or arithmetic operations, in a cycle
constexpr double latency = 4;         // of a multiply-add
constexpr double gather_cycles = 1;   // for each lane
constexpr double most_unrolled = 700; // operations in one tile's code, which bounds compile time

bool varies(AxisSet set, int axis) { return (set & only(axis)) != 0; }

double total_cost(const Kernel& kernel, const std::vector<int>& ids) {
  double cost = 0;
  for (const int id : ids) cost += ir::info(kernel.values[id].op).cost;
  return cost;
}

double access_cycles(const Kernel& kernel, const Kernel::Access& access, int axis, double lanes) {
  const bool scattered = varies(kernel.axes_of(access), axis) && !kernel.is_contiguous(access, axis);
  return scattered ? gather_cycles * lanes : 1 / issue_width;
}

/// The short axes of a map that choose between formulas, as those of a concatenation or a small transform do.
AxisSet selector_axes(const Kernel& kernel) {
  constexpr std::int64_t longest = 6;
  constexpr double most_points = 36;
  AxisSet found = 0;
  for (const Kernel::Value& value : kernel.values) {
    if (value.op != ir::Op::Select || !kernel.reductions.empty() || kernel.scatters) continue;
    const AxisSet axes = kernel.values[value.args[0]].axes;
    const bool is_guard = kernel.values[value.args[2]].op == ir::Op::Const;
    if (is_guard || !std::has_single_bit(axes)) continue;
    const Kernel::Axis& axis = kernel.axes[std::countr_zero(axes)];
    if (axis.count < 0 && axis.extent <= longest && kernel.points(found | axes) <= most_points) found |= axes;
  }
  return found;
}

/// The selector axes that a tile may span when it is `lanes` wide along `axis`. Too many stores that go lane by lane
/// rule that out: LLVM takes minutes over 576 to one buffer.
AxisSet spanned_axes(const Kernel& kernel, int axis, double lanes) {
  constexpr double most_single_stores = 150;
  const AxisSet spanned = selector_axes(kernel) & ~only(axis);
  const bool scatters_lanes = std::ranges::any_of(kernel.stores, [&](const Kernel::Store& store) {
    return axis >= 0 && !kernel.is_contiguous(kernel.accesses[store.access], axis);
  });
  return scatters_lanes && lanes * kernel.points(spanned) > most_single_stores ? 0 : spanned;
}

/// For one evaluation of these values, `lanes` wide along `axis`.
double cycles_of(const Kernel& kernel, const std::vector<int>& ids, int axis, double lanes) {
  const AxisSet spanned = spanned_axes(kernel, axis, lanes);
  double cycles = 0;
  for (const int id : ids) {
    const Kernel::Value& value = kernel.values[id];
    const double own = value.access >= 0 ? access_cycles(kernel, kernel.accesses[value.access], axis, lanes)
                                         : ir::info(value.op).cost / issue_width;
    cycles += own / kernel.points(spanned & ~value.axes);
  }
  return cycles;
}

double store_cycles(const Kernel& kernel, int axis, double lanes) {
  double cycles = 0;
  for (const Kernel::Store& store : kernel.stores)
    cycles += 2 * access_cycles(kernel, kernel.accesses[store.access], axis, lanes);
  return cycles;
}

class TileModel {
public:
  TileModel(const Kernel& kernel, const Target& target, const Tiling& tiling)
      : kernel_(kernel), target_(target), tiling_(tiling), inner_(kernel.inner_values()), factors_(kernel.factors()),
        outer_cost_(total_cost(kernel, kernel.outer_values())) {}

  bool is_legal(const std::vector<int>& tile) const {
    const double points = distinct_in_tile(tile, kernel_.spatial_axes());
    if (points == 1) return true;
    const auto accumulators = static_cast<double>(kernel_.reductions.size());
    if (accumulators == 0 ? points > 4 : points * accumulators > target_.registers - 1) return false;
    return points * (outer_cost_ + (factors_.empty() ? total_cost(kernel_, inner_) : 0)) <= most_unrolled;
  }

  /// For one step of the reduction over all tiles, the ragged ones included.
  double cycles(std::vector<int> tile, int axis = 0) const {
    if (axis == kernel_.spatial) return tile_cycles(tile);
    const std::int64_t units = ir::ceil_div(kernel_.axes[axis].extent, axis == tiling_.vector_axis ? tiling_.lanes : 1);
    const std::int64_t whole = units / tile[axis];
    const double full = static_cast<double>(whole) * cycles(tile, axis + 1);
    tile[axis] = static_cast<int>(units % tile[axis]);
    return tile[axis] == 0 ? full : full + 1.02 * cycles(tile, axis + 1); // more code, so even tiles win ties
  }

private:
  double tile_cycles(const std::vector<int>& tile) const {
    const double points = distinct_in_tile(tile, kernel_.spatial_axes());
    // Without a reduction there is nothing to share, and two vectors are enough to hide the loop.
    if (kernel_.reductions.empty()) return points * (outer_cost_ + (points > 2 ? 0.6 : 0)) + 1;
    const double accumulators = points * static_cast<double>(kernel_.reductions.size());
    double loads = 0;
    double operations = factors_.empty() ? accumulators : 0;
    for (const int id : inner_) {
      const Kernel::Value& value = kernel_.values[id];
      (value.access >= 0 ? loads : operations) += distinct_in_tile(tile, value.axes) * ir::info(value.op).cost;
    }
    double live = accumulators + 2;
    if (!factors_.empty()) {
      live += std::min(distinct_in_tile(tile, kernel_.values[factors_[0]].axes),
                       distinct_in_tile(tile, kernel_.values[factors_[1]].axes)) -
              1;
    }
    // A guard that is the same over a tile becomes a branch; any other costs a blend for each point.
    const int guard = kernel_.reductions[0].guard;
    if (guard >= 0 && distinct_in_tile(tile, kernel_.values[guard].axes) > 1) operations += 2 * points;
    const double busiest = std::max({loads / issue_width, operations / issue_width, latency});
    return (busiest + 0.05 * loads + 0.1 * far_loads(tile) + 0.1) * (live > target_.registers ? 1.5 : 1);
  }

  /// The vectors that each step takes from a panel too wide for the first-level cache.
  double far_loads(const std::vector<int>& tile) const {
    if (tiling_.panel < 0) return 0;
    const double vectors = distinct_in_tile(tile, kernel_.values[tiling_.panel].axes);
    const double steps = std::min(kernel_.points(kernel_.reduced_axes()), preferred_chunk);
    return 4 * vectors * tiling_.lanes * steps > static_cast<double>(target_.l1_bytes) ? vectors : 0;
  }

  const Kernel& kernel_;
  const Target& target_;
  const Tiling& tiling_;
  std::vector<int> inner_;
  std::vector<int> factors_;
  double outer_cost_;
};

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

/// Adds all legal ways to fill in `tile` from `axis` on. Each tiled axis doubles the code for ragged edges.
void enumerate_tiles(const Kernel& kernel, const Tiling& tiling, const TileModel& model, std::vector<int> tile,
                     int axis, int axes_left, std::vector<std::vector<int>>& found) {
  if (axis == kernel.spatial) return found.push_back(std::move(tile));
  const bool is_vector = axis == tiling.vector_axis;
  const std::int64_t units = ir::ceil_div(kernel.axes[axis].extent, is_vector ? tiling.lanes : 1);
  for (; tile[axis] <= (is_vector || axes_left > 0 ? units : 1) && model.is_legal(tile); ++tile[axis]) {
    enumerate_tiles(kernel, tiling, model, tile, axis + 1, axes_left - (!is_vector && tile[axis] > 1 ? 1 : 0), found);
  }
}

} // namespace

double distinct_in_tile(const std::vector<int>& tile, AxisSet set) {
  double count = 1;
  for (int axis = 0; axis < std::ssize(tile); ++axis) count *= varies(set, axis) ? tile[axis] : 1;
  return count;
}

int panel_factor(const Kernel& kernel, int vector_axis) {
  const std::vector<int> factors = kernel.factors();
  if (factors.empty() || vector_axis < 0 || vector_axis >= kernel.spatial) return -1;
  const bool first = varies(kernel.values[factors[0]].axes, vector_axis);
  return first == varies(kernel.values[factors[1]].axes, vector_axis) ? -1 : factors[first ? 0 : 1];
}

int broadcast_factor(const Kernel& kernel, const Tiling& tiling) {
  const std::vector<int> factors = kernel.factors();
  return factors[factors[0] == tiling.panel ? 1 : 0];
}

int transposable_axis(const Kernel& kernel, int value) {
  const int access = kernel.values[value].access;
  for (int axis = kernel.spatial; access >= 0 && axis < kernel.rank(); ++axis) {
    if (kernel.is_contiguous(kernel.accesses[access], axis)) return axis;
  }
  return -1;
}

double cycles_with_vector_axis(const Kernel& kernel, const Target& target, int axis) {
  const double extent = kernel.points(only(axis));
  const double lanes = extent / std::ceil(extent / target.lanes);
  const double inner_steps = kernel.points(kernel.all_axes()) / lanes;
  const double outputs = kernel.points(kernel.spatial_axes());
  if (kernel.scatters)
    return inner_steps *
           (cycles_of(kernel, kernel.inner_values(), axis, lanes) + 2 * store_cycles(kernel, axis, lanes));

  double cycles = inner_steps * (cycles_of(kernel, kernel.inner_values(), axis, lanes) +
                                 0.5 * static_cast<double>(kernel.reductions.size()));
  if (const int panel = panel_factor(kernel, axis); panel >= 0) {
    // Register tiles hide the loads, and a panel is fetched once however many rows use it.
    const double fetch = std::min(cycles_of(kernel, {panel}, axis, lanes),
                                  transposable_axis(kernel, panel) >= 0 ? 3 : gather_cycles * lanes);
    cycles = inner_steps / issue_width + kernel.points(kernel.values[panel].axes) / lanes * fetch;
  } else if (!kernel.factors().empty()) {
    cycles -= inner_steps * 1.3;
  }
  if (axis >= kernel.spatial) { // lanes are folded at the end, and the rest is scalar
    return cycles + outputs * (6 + cycles_of(kernel, kernel.outer_values(), -1, 1) + store_cycles(kernel, -1, 1));
  }
  return cycles +
         outputs / lanes * (cycles_of(kernel, kernel.outer_values(), axis, lanes) + store_cycles(kernel, axis, lanes));
}

std::vector<std::vector<int>> register_tiles(const Kernel& kernel, const Target& target, const Tiling& tiling) {
  const TileModel model(kernel, target, tiling);
  std::vector<std::vector<int>> tiles;
  const int other_axes = kernel.reductions.empty() ? 0 : kernel.factors().empty() ? 1 : 2;
  enumerate_tiles(kernel, tiling, model, std::vector<int>(kernel.spatial, 1), 0, other_axes, tiles);
  std::vector<std::pair<double, std::vector<int>>> ranked;
  ranked.reserve(tiles.size());
  for (std::vector<int>& tile : tiles) {
    // Rows that lie close together share cache lines, so a tile across outer axes must be clearly better.
    double spread = 1;
    for (int axis = 0; axis < kernel.spatial; ++axis)
      spread += tile[axis] > 1 && axis != tiling.vector_axis ? 0.02 * (kernel.spatial - axis) : 0;
    spread += 0.03 * fresh_lines(kernel, tiling, tile);
    ranked.emplace_back(model.cycles(tile) * spread, tile);
  }
  std::sort(ranked.begin(), ranked.end());
  std::transform(ranked.begin(), ranked.end(), tiles.begin(), [](const auto& entry) { return entry.second; });
  // A tile that spans them has each formula once, and no choice left to make.
  if (const AxisSet spanned = spanned_axes(kernel, tiling.vector_axis, tiling.lanes); spanned != 0) {
    std::vector<int>& tile = *tiles.emplace(tiles.begin(), kernel.spatial, 1);
    for (int axis = 0; axis < kernel.spatial; ++axis)
      tile[axis] = varies(spanned, axis) ? static_cast<int>(kernel.axes[axis].extent) : 1;
  }
  return tiles;
}

std::vector<std::int64_t> cache_parts(const Kernel& kernel, const Target& target, const Tiling& tiling,
                                      std::int64_t tasks) {
  struct Operand {
    double bytes;
    AxisSet axes;
  };
  std::vector<Operand> operands;
  const double chunk_share = tiling.chunk_points(kernel) / kernel.points(kernel.reduced_axes());
  for (const int id : kernel.inner_values()) {
    const Kernel::Value& value = kernel.values[id];
    if (value.access < 0) continue;
    const auto elements = static_cast<double>(kernel.buffers[kernel.accesses[value.access].buffer].elements);
    operands.push_back({4 * std::min(elements, kernel.points(value.axes)) * chunk_share, value.axes});
  }
  std::vector<std::int64_t> parts(kernel.spatial, 1);
  const auto product = [&](AxisSet set) {
    double count = 1;
    for (int axis = 0; axis < kernel.spatial; ++axis) count *= varies(set, axis) ? static_cast<double>(parts[axis]) : 1;
    return count;
  };
  // What a task reads more than once, and what all tasks read together.
  const auto reused = [&] {
    double bytes = 0;
    for (const Operand& o : operands) bytes += (~o.axes & kernel.spatial_axes()) != 0 ? o.bytes / product(o.axes) : 0;
    return bytes;
  };
  const auto traffic = [&] {
    double bytes = 4 * kernel.points(kernel.spatial_axes()) * static_cast<double>(kernel.stores.size());
    for (const Operand& o : operands)
      bytes += o.bytes * product(~o.axes) * (tiling.pack && o.axes == kernel.values[tiling.panel].axes ? 4 : 1);
    return bytes;
  };
  while (product(kernel.spatial_axes()) < static_cast<double>(tasks) ||
         reused() > 0.6 * static_cast<double>(target.l2_bytes)) {
    std::vector<std::int64_t> best;
    double least = INFINITY;
    for (int axis = 0; axis < kernel.spatial; ++axis) {
      const std::int64_t before = parts[axis];
      parts[axis] = std::min(2 * before, tiling.tile_count(kernel, axis));
      // Cutting an outer axis keeps each thread's memory in one piece, so an inner one must be clearly better.
      if (parts[axis] > before && traffic() < least / 1.25) std::tie(best, least) = std::pair(parts, traffic());
      parts[axis] = before;
    }
    if (best.empty()) break;
    parts = best;
  }
  return parts;
}

} // namespace halograd::backend::cpu
