#include "backends/cpu/space.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/core.h>

#include "backends/cpu/blocking.h"
#include "backends/cpu/lanes.h"
#include "backends/cpu/prefetch.h"
#include "backends/cpu/scratch.h"
#include "backends/cpu/unique.h"

namespace halograd::backend::cpu {
namespace {

using Values = std::vector<std::int64_t>;

constexpr double worth_threads_bytes = 300e3;           // that a kernel reads
constexpr double long_reduction = 2048;                 // points
constexpr double largest_scratch = 64 << 20;            // bytes of one packed panel, or of partial results
constexpr double lines_in_flight = 48;                  // enough to cover the latency of memory
constexpr double shortest_shared_row = 1024;            // bytes
constexpr double elements_for_each_owner = 16;          // of a scatter's row
constexpr std::int64_t fewest_owned_elements = 1 << 15; // of its result, which owners take in stretches
constexpr std::int64_t most_tasks = 1 << 20;

/// 1, 2, 3, 4, 6, 8, 12, ... up to `limit`.
Values ladder(std::int64_t limit) {
  Values values;
  for (std::int64_t power = 1; power <= limit; power *= 2) {
    values.push_back(power);
    if (power > 1 && power + power / 2 <= limit) values.push_back(power + power / 2);
  }
  return values;
}

/// All sizes here are reckoned for elements of four bytes, so for f64 the vectors and the caches count as half as
/// large.
Target as_seen_by(const Kernel& kernel, Target target) {
  if (std::ranges::count(kernel.values, f64, &Kernel::Value::type) == 0) return target;
  target.lanes /= 2;
  target.l1_bytes /= 2;
  target.l2_bytes /= 2;
  return target;
}

} // namespace

class Space::Decider {
public:
  Decider(Space& space, const Chooser& choose)
      : space_(space), kernel_(space.kernel_), target_(space.target_), choose_(choose) {}

  Tiling run() {
    choose_vector();
    choose_tile();
    if (!kernel_.reductions.empty() && kernel_.rank() > kernel_.spatial) {
      choose_unroll();
      choose_chunk();
      choose_split();
    }
    if (t_.panel >= 0) choose_panel();
    if (kernel_.scatters) choose_owners();
    choose_tasks();
    choose_prefetch();
    if (t_.panel >= 0) choose_row_packing();
    if (t_.panel >= 0) choose_fetches();
    if (const auto use = lane_use(kernel_, target_, t_, {t_.tile.begin(), t_.tile.end()}, t_.unroll, t_.pack_rows))
      t_.lane_axis = use->axis;
    return t_;
  }

private:
  /// Offers the plausible `values` and `preferred`. All of `legal` and all from 1 to `legal_up_to` are accepted.
  std::int64_t ask(const std::string& name, Values values, std::int64_t preferred, Values legal,
                   std::int64_t legal_up_to = 0) {
    values.push_back(preferred);
    std::ranges::sort(values);
    values.erase(std::unique(values.begin(), values.end()), values.end());
    return choose_({name, std::move(values), preferred, std::move(legal), legal_up_to});
  }

  bool ask_flag(const std::string& name, bool legal, bool preferred, bool plausible = true) {
    const auto flags = [](bool both) { return both ? Values{0, 1} : Values{0}; };
    return ask(name, flags(legal && plausible), legal && plausible && preferred ? 1 : 0, flags(legal)) != 0;
  }

  double tiles(AxisSet axes) const {
    double count = 1;
    for (int axis = 0; axis < kernel_.spatial; ++axis)
      count *= has_axis(axes, axis) ? static_cast<double>(t_.tile_count(kernel_, axis)) : 1;
    return count;
  }

  double partial_bytes() const {
    return 8 * kernel_.points(kernel_.spatial_axes()) * static_cast<double>(kernel_.reductions.size());
  }

  void choose_vector() {
    t_.vector_axis = static_cast<int>(choose_(space_.vector_));
    t_.panel = panel_factor(kernel_, t_.vector_axis);
    is_large_ = is_large_product(kernel_, target_, t_);
    if (t_.vector_axis < 0) return;
    const std::int64_t extent = kernel_.axes[t_.vector_axis].extent;
    const std::int64_t widest = std::min<std::int64_t>(target_.lanes, extent);
    const std::int64_t half = target_.lanes / 2;
    const Values legal = half >= 4 && extent > half ? Values{half, widest} : Values{widest};
    const bool half_may_waste_less = extent < 4 * std::int64_t{target_.lanes} && extent % target_.lanes != 0;
    t_.lanes = static_cast<int>(ask("lanes", half_may_waste_less ? legal : Values{}, widest, legal));
  }

  /// LLVM takes seconds over a tile that stores hundreds of single lanes, or that packs a very wide panel, and neither
  /// is fast. The default's tile stays in any case, and so do those that are not much longer.
  std::vector<std::vector<int>> without_long_code(std::vector<std::vector<int>> tiles) const {
    constexpr double long_code = 800; // instructions
    constexpr int widest_panel = 8;   // vectors
    Tiling packed = t_;
    packed.pack = t_.panel >= 0;
    const auto code_of = [&](const std::vector<int>& tile) {
      const TileWork work = space_.model_.tile_work(packed, {tile.begin(), tile.end()});
      double variants = 1;
      for (int axis = 0; axis < kernel_.spatial; ++axis) {
        const std::int64_t covered = std::int64_t{tile[axis]} * (axis == t_.vector_axis ? t_.lanes : 1);
        variants *= kernel_.axes[axis].extent % covered != 0 ? 1.5 : 1;
      }
      return variants * (work.step + work.epilogue + work.stores).size(t_.lanes);
    };
    const std::vector<int> first = tiles.front();
    const bool is_usual = t_.vector_axis == space_.vector_.preferred;
    const double longest = std::max(long_code, is_usual ? 1.3 * code_of(first) : 0);
    std::erase_if(tiles, [&](const std::vector<int>& tile) {
      if ((is_usual && tile == first) || distinct_in_tile(tile, kernel_.spatial_axes()) == 1) return false;
      return code_of(tile) > longest || (t_.panel >= 0 && tile[t_.vector_axis] > widest_panel);
    });
    return tiles;
  }

  void choose_tile() {
    t_.tile.assign(kernel_.spatial, 1);
    std::vector<std::vector<int>>& all = space_.tiles_[{t_.vector_axis, t_.lanes}];
    if (all.empty()) all = without_long_code(space_.model_.ranked_tiles(t_));
    std::vector<const std::vector<int>*> candidates;
    for (const std::vector<int>& tile : all) candidates.push_back(&tile);
    std::int64_t room = most_tile_points(kernel_, target_.registers);
    for (int axis = kernel_.spatial - 1; axis >= 0; room /= t_.tile[axis--]) {
      Values values;
      for (const std::vector<int>* tile : candidates) values.push_back((*tile)[axis]);
      t_.tile[axis] = static_cast<int>(ask(fmt::format("tile{}", axis), values, values.empty() ? 1 : values.front(), {},
                                           std::min(room, t_.vectors_along(kernel_, axis))));
      std::erase_if(candidates, [&](const std::vector<int>* tile) { return (*tile)[axis] != t_.tile[axis]; });
    }
  }

  void choose_unroll() {
    const bool along_vector = t_.vector_axis >= kernel_.spatial;
    const std::int64_t steps = kernel_.axes.back().extent / (along_vector ? t_.lanes : 1);
    const auto points = static_cast<std::int64_t>(distinct_in_tile(t_.tile, kernel_.spatial_axes()));
    const std::int64_t accumulators = points * std::ssize(kernel_.reductions);
    Values values{1};
    for (const std::int64_t factor : {2, 3, 4, 8}) {
      const bool fits = along_vector ? accumulators * factor < target_.registers
                                     : points * factor * std::ssize(kernel_.inner_values()) <= 400;
      if (factor <= steps && fits && (factor != 3 || steps % 3 == 0)) values.push_back(factor);
    }
    // Along the vector, copies have accumulators of their own and hide latency. Otherwise they only shorten the loop.
    std::int64_t preferred =
        along_vector ? (accumulators < 4 && steps >= 8 && kernel_.inner_values().size() <= 6 ? values.back() : 1)
        : t_.panel >= 0 && (steps >= 48 || steps % 4 == 0) && std::ranges::count(values, 4) > 0 ? 4
        : steps % 2 == 0                                                                        ? 2
        : steps == 3                                                                            ? 3
                                                                                                : 1;
    if (std::ranges::count(values, preferred) == 0) preferred = 1;
    t_.unroll = static_cast<int>(ask("unroll", values, preferred, {1}, std::min<std::int64_t>(steps, 8)));
  }

  void choose_chunk() {
    Values axes{-1};
    Values legal{-1};
    int preferred = -1;
    const double reduced = kernel_.points(kernel_.reduced_axes());
    const bool is_long = is_large_                ? reduced > 2.5 * chunk_target()
                         : strides_through_rows() ? reduced > 2 * chunk_target()
                                                  : reduced >= long_reduction;
    const auto inside = [&](int axis) { return kernel_.points(kernel_.reduced_axes() & ~(only(axis + 1) - 1)); };
    for (int axis = kernel_.spatial; axis < kernel_.rank() && (t_.panel >= 0 || partial_bytes() <= largest_scratch);
         ++axis) {
      if (kernel_.axes[axis].extent == 1) continue;
      legal.push_back(axis);
      if (inside(axis - 1) >= 16) axes.push_back(axis);
      if (is_long && preferred < 0 && inside(axis) <= chunk_target() && inside(axis - 1) > chunk_target())
        preferred = axis;
    }
    t_.chunk_axis = static_cast<int>(ask("chunk_axis", axes, preferred, legal));
    if (t_.chunk_axis < 0) return;
    const std::int64_t extent = kernel_.axes[t_.chunk_axis].extent;
    Values sizes = ladder(extent - 1);
    std::erase_if(sizes, [&](std::int64_t size) { return static_cast<double>(size) * inside(t_.chunk_axis) < 8; });
    auto wanted =
        std::clamp<std::int64_t>(static_cast<std::int64_t>(chunk_target() / inside(t_.chunk_axis)), 1, extent);
    if (is_large_) { // equal chunks, in whole vectors if they are packed by transposing
      const std::int64_t unit = t_.chunk_axis == kernel_.rank() - 1 ? t_.lanes : 1;
      wanted = std::min(ir::ceil_div(ir::ceil_div(extent, ir::ceil_div(extent, wanted)), unit) * unit, extent);
    }
    t_.chunk = ask("chunk", sizes, wanted, {}, extent);
  }

  /// Whether each step of a contraction takes its broadcast factor from another cache line, as a weight gradient
  /// does. Those lines are used again by the next tiles only if few enough of them come between.
  bool strides_through_rows() const {
    return t_.panel >= 0 && transposable_axis(kernel_, broadcast_factor(kernel_, t_)) < 0;
  }

  double chunk_target() const {
    if (t_.vector_axis >= kernel_.spatial) return 4 * machine::preferred_chunk;
    if (is_large_)
      return 0.75 * static_cast<double>(target_.l1_bytes) / 4 /
             static_cast<double>(std::min(t_.panel_width(kernel_), std::int64_t{3} * t_.lanes));
    if (!strides_through_rows()) return machine::preferred_chunk;
    // Rows a large power of two apart fall into the same few sets of the cache.
    const int access = kernel_.values[broadcast_factor(kernel_, t_)].access;
    const bool crowds = access >= 0 && 4 * kernel_.accesses[access].strides.back() % 512 == 0;
    return machine::preferred_chunk / (crowds ? 4 : 2);
  }

  // No decision that orders a sum looks at the number of threads, so that results do not depend on it.
  void choose_split() {
    const std::int64_t extent = kernel_.axes[kernel_.spatial].extent;
    Values values = ladder(kernel_.serial ? 1 : std::min<std::int64_t>(extent, 64));
    std::erase_if(values,
                  [&](std::int64_t n) { return n > 1 && static_cast<double>(n) * partial_bytes() > largest_scratch; });
    const double reduced = kernel_.points(kernel_.reduced_axes());
    constexpr double enough_outputs = 1 << 16; // for a large product's tasks to reuse both factors
    const double outputs = kernel_.points(kernel_.spatial_axes());
    const bool few_outputs =
        tiles(kernel_.spatial_axes()) < 8 ||
        (reduced >= long_reduction && outputs <= 16 * reduced && (!is_large_ || outputs < enough_outputs));
    const std::int64_t wanted = is_worth_threads() && few_outputs && reduced >= 256 ? 8 : 1;
    t_.split = static_cast<int>(
        ask("split", values, *std::prev(std::upper_bound(values.begin(), values.end(), wanted)), values));
  }

  void choose_panel() {
    const Kernel::Value& panel = kernel_.values[t_.panel];
    const double bytes = 4 * t_.chunk_points(kernel_) * static_cast<double>(t_.panel_width(kernel_));
    const bool is_gathered =
        panel.access >= 0 && !kernel_.is_contiguous(kernel_.accesses[panel.access], t_.vector_axis);
    const bool is_legal = bytes <= largest_scratch;
    // A panel that each tile would load lane by lane is never worth trying as it lies.
    t_.pack = is_legal && is_gathered && is_worth_packing(bytes) ? ask("pack", {}, 1, {0, 1}) != 0
                                                                 : ask_flag("pack", is_legal, is_worth_packing(bytes));
    const bool stays_near = bytes <= 0.75 * static_cast<double>(target_.l1_bytes);
    const bool too_many = 4 * kernel_.points(panel.axes) > 0.25 * static_cast<double>(target_.l2_bytes);
    t_.panel_major = t_.pack || ask_flag("panel_major", true, is_large_ || stays_near || too_many);
  }

  /// The harder a panel of this size is to read where it lies, the fewer uses pay for a copy.
  bool is_worth_packing(double bytes) const {
    const Kernel::Value& panel = kernel_.values[t_.panel];
    const double uses = tiles(~panel.axes);
    if (panel.access < 0 || !kernel_.is_contiguous(kernel_.accesses[panel.access], t_.vector_axis))
      return uses >= 2 || transposable_axis(kernel_, t_.panel) >= 0;
    const auto cache = static_cast<double>(target_.l1_bytes);
    const std::int64_t row_bytes = 4 * std::abs(kernel_.accesses[panel.access].strides.back());
    // Rows a large power of two apart fall into the same few sets of the cache.
    if (row_bytes % 256 == 0 &&
        t_.chunk_points(kernel_) * static_cast<double>(std::min<std::int64_t>(row_bytes, 4096)) >= cache)
      return uses >= 4;
    const bool straddles_lines = row_bytes % (std::int64_t{4} * t_.lanes) != 0;
    if (straddles_lines) return uses >= 8;
    const bool has_gaps = row_bytes > 4 * t_.panel_width(kernel_);
    return has_gaps && bytes > cache / 4 && uses >= 16;
  }

  /// Threads that divided such short rows would fight over neighbouring cache lines.
  bool scatters_short_rows() const {
    return kernel_.scatters && 4 * kernel_.points(kernel_.spatial_axes()) < shortest_shared_row;
  }

  void choose_owners() {
    AxisSet in_tile = only(t_.vector_axis);
    for (int axis = 0; axis < kernel_.spatial; ++axis) in_tile |= t_.tile[axis] > 1 ? only(axis) : 0;
    const Kernel::Access& rows = kernel_.accesses[kernel_.stores[0].access];
    if (kernel_.serial || kernel_.rank() == kernel_.spatial || (kernel_.indirect_axes(rows) & in_tile) != 0) return;
    const Values legal = {1, 2, 4, 8, 16};
    const Values values(legal.begin(), std::ranges::upper_bound(legal, 2 * target_.threads));
    // Each owner looks at every id, which pays if that is little beside a row's work.
    const auto affordable = static_cast<std::int64_t>(kernel_.points(kernel_.spatial_axes()) / elements_for_each_owner);
    const bool has_few_tiles = scatters_short_rows() || tiles(kernel_.spatial_axes()) < 4 * target_.threads;
    const bool has_many_rows = kernel_.buffers[rows.buffer].elements >= fewest_owned_elements;
    const bool pays = is_worth_threads() && has_few_tiles && has_many_rows && kernel_.axes.back().extent >= 64;
    const std::int64_t wanted = pays ? std::clamp<std::int64_t>(affordable, 1, target_.threads) : 1;
    t_.owners = static_cast<int>(ask("owners", values, *std::prev(std::ranges::upper_bound(legal, wanted)), legal));
  }

  void choose_tasks() {
    const bool divisible = tiles(kernel_.spatial_axes()) * t_.tasks_in_part() > 1;
    t_.parallel = ask_flag("parallel", divisible && !kernel_.serial,
                           t_.owners > 1 || (is_worth_threads() && !scatters_short_rows()), target_.threads > 1);
    const std::int64_t per_thread = is_large_ ? 4 : t_.pack ? 2 : 8;
    const Values preferred = (is_large_ ? product_parts : cache_parts)(
        kernel_, target_, t_, t_.parallel ? ir::ceil_div(per_thread * target_.threads, t_.tasks_in_part()) : 1);
    std::int64_t room = most_tasks;
    for (int axis = 0; axis < kernel_.spatial; ++axis) {
      const std::int64_t limit = std::min(t_.tile_count(kernel_, axis), room);
      Values values = ladder(limit);
      values.push_back(limit);
      const bool matters = t_.parallel || !kernel_.reductions.empty();
      t_.parts.push_back(
          ask(fmt::format("parts{}", axis), matters ? values : Values{1}, std::min(preferred[axis], limit), {}, limit));
      room /= t_.parts.back();
    }
    const bool several = std::ranges::count_if(t_.parts, [](std::int64_t n) { return n > 1; }) > 1;
    if (t_.panel >= 0) t_.tasks_panel_major = ask_flag("tasks_panel_major", several, t_.parallel && panel_is_largest());
  }

  /// If the panel's factor is the larger one, threads should divide it, so that no core's cache needs all of it.
  bool panel_is_largest() const {
    return elements_of(kernel_, t_.panel) > elements_of(kernel_, broadcast_factor(kernel_, t_));
  }

  void choose_row_packing() {
    const Kernel::Value& rows = kernel_.values[broadcast_factor(kernel_, t_)];
    const double uses = t_.tiles_in_task(kernel_, ~rows.axes);
    // Rows a large power of two apart fall into the same few sets of the cache.
    bool crowds = false;
    for (int axis = 0; axis < kernel_.spatial && rows.access >= 0; ++axis) {
      const std::int64_t stride = kernel_.accesses[rows.access].strides[axis];
      crowds |= t_.tile[axis] > 1 && stride != 0 && 4 * stride % 4096 == 0;
    }
    const bool converts = rows.access < 0 && source_access(kernel_, broadcast_factor(kernel_, t_)) >= 0;
    t_.pack_rows = ask_flag("pack_rows", 4 * packed_row_elements(kernel_, t_) <= largest_scratch,
                            converts || (is_large_ && (strides_through_rows() ? uses >= 4 : crowds && uses >= 8)),
                            uses >= 2 || converts);
  }

  /// The processor's own prefetcher follows neither a tile's scattered rows nor steps from page to page.
  void choose_fetches() {
    const auto is_far = [&](double elements) { return 4 * elements > 0.25 * static_cast<double>(target_.l2_bytes); };
    const int other = broadcast_factor(kernel_, t_);
    t_.fetch_results = ask_flag("fetch_results", !t_.has_partials() || t_.ends_in_last_chunk(kernel_),
                                (kernel_.serial || is_far(kernel_.points(kernel_.spatial_axes()))));
    t_.fetch_rows = ask_flag("fetch_rows", strides_through_rows() && kernel_.values[other].access >= 0,
                             !t_.pack_rows && is_far(elements_of(kernel_, other)));
    t_.fetch_panel =
        ask_flag("fetch_panel", can_fetch_panel(kernel_, t_), is_large_ && is_far(elements_of(kernel_, t_.panel)));
  }

  /// Large inputs count too: the previous kernel left them spread over all cores' caches.
  bool is_worth_threads() const {
    const double written = 4 * kernel_.points(kernel_.spatial_axes()) * static_cast<double>(kernel_.stores.size());
    return space_.cycles_ > machine::worth_threads || bytes_moved(kernel_) - written > worth_threads_bytes;
  }

  void choose_prefetch() {
    double lines = 0;
    for (const Lookahead& lookup : lookaheads(kernel_, t_)) lines += lookup.lines;
    if (lines == 0) return;
    const auto steps = static_cast<std::uint64_t>(std::max(lines_in_flight / lines, 1.0));
    const Values distances = {0, 1, 2, 4, 8, 16, 32};
    t_.prefetch = ask("prefetch", distances, static_cast<std::int64_t>(std::bit_floor(steps)), distances);
  }

  Space& space_;
  const Kernel& kernel_;
  const Target& target_;
  const Chooser& choose_;
  Tiling t_;
  bool is_large_ = false;
};

Space::Space(const Kernel& kernel, const Target& target)
    : kernel_(kernel), target_(as_seen_by(kernel, target)), model_(kernel, target_) {
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    // The last vector of an assigning scatter could reach past the count, into rows that it must not write.
    const bool is_legal = axis < kernel.spatial ? !kernel.is_assigning_scatter || kernel.axes[axis].count < 0
                                                : axis == kernel.rank() - 1 && !kernel.scatters;
    if (is_legal) vector_.legal.push_back(axis);
  }
  if (vector_.legal.empty()) vector_.legal = {-1};
  std::vector<double> cycles;
  for (const std::int64_t axis : vector_.legal)
    cycles.push_back(model_.cycles_with_vector_axis(static_cast<int>(axis)));
  cycles_ = std::ranges::min(cycles);
  for (std::size_t i = 0; i < cycles.size(); ++i) {
    if (cycles[i] <= 4 * cycles_) vector_.values.push_back(vector_.legal[i]);
    if (cycles[i] == cycles_) vector_.preferred = vector_.legal[i]; // the innermost axis wins a tie
  }
}

Tiling Space::decide(const Chooser& choose) {
  return kernel_.unique ? choose_unique(kernel_, choose) : Decider(*this, choose).run();
}

double Space::cycles() const {
  constexpr double for_each_key = 15;
  return kernel_.unique ? for_each_key * kernel_.points(kernel_.all_axes()) : cycles_;
}

} // namespace halograd::backend::cpu
