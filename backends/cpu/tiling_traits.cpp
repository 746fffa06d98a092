#include "backends/cpu/tiling_traits.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/lookahead.h"
#include "backends/cpu/traffic.h"
#include "backends/cpu/unique_plan.h"

namespace halograd::backend::cpu {
namespace {

constexpr double page_bytes = 4096;

/// Instructions of straight-line code.
struct Work {
  double loads = 0;
  double gathers = 0; ///< lanes that are loaded or stored one at a time
  double operations = 0;
  double integers = 0; ///< index arithmetic that is the same for all lanes

  double size() const { return loads + 2 * gathers + operations + integers; }
  double cycles() const { return std::max({loads / 2 + gathers, operations / 2, size() / 4}); }
};

class Describer {
public:
  Describer(const Kernel& kernel, const Target& target, const Tiling& tiling)
      : kernel_(kernel), target_(target), t_(tiling), along_(tiling.vector_axis >= kernel.spatial),
        steps_(kernel.points(kernel.all_axes()) / target.lanes) {
    // Ragged tiles count as fractions of a full one.
    for (int axis = 0; axis < kernel.spatial; ++axis) {
      const auto count = static_cast<double>(t_.tile_count(kernel, axis));
      tiles_ *= count;
      mean_tile_.push_back(std::ceil(extent(axis) / (axis == t_.vector_axis ? t_.lanes : 1)) / count);
      tasks_ *= static_cast<double>(t_.parts[axis]);
    }
    for (int axis = kernel.spatial; axis < kernel.rank(); ++axis) {
      const double splits = axis == kernel.spatial ? t_.split : 1;
      chunks_ *= splits * std::ceil(extent(axis) / splits / static_cast<double>(t_.chunk_extent(kernel, axis)));
    }
    tasks_ *= t_.split;
  }

  Traits run() {
    describe_tile();
    describe_loops();
    describe_memory();
    describe_lookups();
    describe_tasks();
    return std::move(traits_);
  }

private:
  void add(const char* name, double value) { traits_.push_back({name, value}); }
  double extent(int axis) const { return kernel_.points(only(axis)); }
  bool in_lanes(AxisSet axes) const { return (axes & only(t_.vector_axis)) != 0; }

  double distinct(AxisSet axes) const {
    double count = 1;
    for (int axis = 0; axis < kernel_.spatial; ++axis) count *= (axes & only(axis)) != 0 ? mean_tile_[axis] : 1;
    return count;
  }

  void count_access(Work& work, const Kernel::Access& access, double times, bool vector) const {
    const bool scattered =
        vector && in_lanes(kernel_.axes_of(access)) && !kernel_.is_contiguous(access, t_.vector_axis);
    (scattered ? work.gathers : work.loads) += times * (scattered ? t_.lanes : 1);
  }

  /// For one tile. In the reduction, what does not change with it is computed before the loops.
  Work count(const std::vector<int>& ids, bool inner) const {
    Work work;
    const bool vector = inner || !along_;
    for (const int id : ids) {
      const Kernel::Value& value = kernel_.values[id];
      if (inner && kernel_.rank() > kernel_.spatial && (value.axes & kernel_.reduced_axes()) == 0) continue;
      const double times = distinct(value.axes);
      if (inner && t_.pack && id == t_.panel)
        work.loads += times;
      else if (value.access >= 0)
        count_access(work, kernel_.accesses[value.access], times, vector);
      else
        (value.type == f32 || in_lanes(value.axes) ? work.operations : work.integers) +=
            times * ir::info(value.op).cost;
    }
    for (const Kernel::Store& store : kernel_.stores) {
      if (inner == kernel_.scatters) count_access(work, kernel_.accesses[store.access], 2 * points(), vector);
    }
    return work;
  }

  double points() const { return distinct(kernel_.spatial_axes()); }
  double accumulators() const { return points() * static_cast<double>(kernel_.reductions.size()); }

  /// 0 without a guard, 1 if it is a branch, and 2 if it is a blend at every point.
  double guard_kind() const {
    if (kernel_.reductions.empty() || kernel_.reductions[0].guard < 0) return 0;
    const AxisSet axes = kernel_.values[kernel_.reductions[0].guard].axes;
    const bool unrolled = t_.unroll > 1 && (axes & only(kernel_.rank() - 1)) != 0;
    return in_lanes(axes) || unrolled || distinct_in_tile(t_.tile, axes) > 1 ? 2 : 1;
  }

  void describe_tile() {
    inner_ = count(kernel_.inner_values(), true);
    outer_ = count(kernel_.outer_values(), false);
    const std::vector<int> factors = kernel_.factors();
    inner_.operations += (factors.empty() ? accumulators() : 0) + (guard_kind() == 2 ? 2 * points() : 0);
    const double full = distinct_in_tile(t_.tile, kernel_.spatial_axes());
    double live = full * static_cast<double>(kernel_.reductions.size()) * (along_ ? t_.unroll : 1) + 1;
    if (!factors.empty()) {
      live += std::min(distinct_in_tile(t_.tile, kernel_.values[factors[0]].axes),
                       distinct_in_tile(t_.tile, kernel_.values[factors[1]].axes));
    }
    spills_ = std::max(live - target_.registers, 0.0);
    double variants = 1;
    double whole = 1;
    double tiled_axes = 0;
    for (int axis = 0; axis < kernel_.spatial; ++axis) {
      const auto ragged = static_cast<double>(kernel_.axes[axis].extent % t_.tile_extent(axis));
      variants *= ragged > 0 ? 2 : 1;
      whole *= 1 - ragged / extent(axis);
      tiled_axes += t_.tile[axis] > 1 && axis != t_.vector_axis ? 1 : 0;
    }
    const double vectors = t_.vector_axis < 0 || along_ ? 1 : t_.tile[t_.vector_axis];
    const double length = extent(t_.vector_axis);
    const double tail = std::fmod(length, t_.lanes);
    add("tile.lane_use", length / std::ceil(length / t_.lanes) / target_.lanes);
    // A vector whose length is no power of two is loaded and stored in pieces.
    add("tile.odd_tail", std::popcount(static_cast<unsigned>(tail)) > 1 ? 1 / std::ceil(length / t_.lanes) : 0);
    add("tile.along", along_ ? 1 : 0);
    add("tile.vectors", vectors);
    add("tile.rows", full / vectors);
    add("tile.axes", tiled_axes);
    add("tile.live", live / target_.registers);
    add("tile.chains", accumulators() * (along_ ? t_.unroll : 1));
    add("tile.ragged", 1 - whole);
    add("tile.guard", guard_kind());
    add("tile.loop_code", inner_.size() * t_.unroll);
    add("tile.code", (inner_.size() * t_.unroll + outer_.size()) * variants);
    add("tile.loads", inner_.loads / points());
    add("tile.gathers", inner_.gathers / points());
    add("tile.integers", inner_.integers / points());
  }

  void describe_loops() {
    const int last = kernel_.rank() - 1;
    const bool reduces = last >= kernel_.spatial;
    const double reduced = kernel_.points(kernel_.reduced_axes());
    const double length = !reduces ? 1
                                   : std::min(static_cast<double>(t_.chunk_extent(kernel_, last)),
                                              std::ceil(extent(last) / (last == kernel_.spatial ? t_.split : 1)));
    const double lanes = along_ ? t_.lanes : 1;
    const double vectors = std::floor(length / lanes);
    const double singles = length - vectors * lanes;
    const double trips = std::floor(vectors / t_.unroll) + std::fmod(vectors, t_.unroll) + singles;
    const double entries = tiles_ * reduced / length;
    const double latency = kernel_.reductions.empty() ? 0 : 4.0 / (along_ ? t_.unroll : 1);
    const double step = std::max(inner_.cycles() + spills_, latency);
    const double inner = entries * ((vectors + singles) * step + 0.25 * trips + (reduces ? 2 : 0));
    const double outer = tiles_ * (outer_.cycles() + 0.5);
    const double partials = t_.has_partials() ? tiles_ * (chunks_ + t_.split) * (accumulators() + 2) : 0;
    const double folds = along_ ? tiles_ * chunks_ * accumulators() * (5 + t_.unroll) : 0;
    double packing = 0;
    if (t_.pack) {
      const Kernel::Value& panel = kernel_.values[t_.panel];
      const bool contiguous =
          panel.access >= 0 && kernel_.is_contiguous(kernel_.accesses[panel.access], t_.vector_axis);
      packing = kernel_.points(panel.axes) / t_.lanes *
                (contiguous                                  ? 1
                 : transposable_axis(kernel_, t_.panel) >= 0 ? 3
                                                             : t_.lanes);
      for (int axis = 0; axis < kernel_.spatial; ++axis)
        packing *= (panel.axes & only(axis)) == 0 ? static_cast<double>(t_.parts[axis]) : 1;
    }
    cycles_ = inner + outer + partials + folds + packing + tasks_ * (5 + 3 * kernel_.spatial);
    add("loop.trips", trips);
    add("loop.leftover", (std::fmod(vectors, t_.unroll) + singles) / (vectors + singles));
    add("loop.chunk", reduced / chunks_);
    add("loop.step", step / points());
    add("loop.inner", inner / steps_);
    add("loop.outer", outer / cycles_);
    add("loop.scattered", tiles_ * outer_.gathers / cycles_);
    add("loop.partials", partials / cycles_);
    add("loop.folds", folds / cycles_);
    add("loop.packing", packing / cycles_);
    add("loop.entries", entries / cycles_);
    add("loop.cycles", cycles_ / steps_);
    add("loop.tiles",
        last < 0 || kernel_.spatial == 0
            ? 1
            : static_cast<double>(t_.tile_count(kernel_, kernel_.spatial - 1)) / static_cast<double>(t_.parts.back()));
  }

  void describe_memory() {
    const Traffic traffic(kernel_, t_);
    const auto l1 = static_cast<double>(target_.l1_bytes);
    const auto l2 = static_cast<double>(target_.l2_bytes);
    const double first = traffic.misses({l1, 64, page_bytes});
    const double second = traffic.misses({l2});
    const double least = std::max(bytes_moved(kernel_) / 64, 1.0);
    memory_cycles_ = first + (least * 64 > l2 ? 2 * second : 0);
    add("memory.l1", traffic.misses({l1}) / cycles_);
    add("memory.l1_sets", first / cycles_);
    add("memory.l2", second / cycles_);
    add("memory.l2_sets", traffic.misses({l2, 64, l2 / 8}) / cycles_);
    add("memory.pages", traffic.misses({64 * page_bytes, page_bytes}) / cycles_);
    add("memory.l1_excess", first / least);
    add("memory.l2_excess", second / least);
    add("memory.task_excess", traffic.task_misses({l2}) / least);
    add("memory.tile_l1", traffic.tile_bytes({l1}) / l1);
    add("memory.tile_sets", traffic.tile_bytes({l1, 64, page_bytes}) / l1);
    add("memory.task_l2", traffic.task_bytes({l2}) / l2);
    add("memory.whole_l2", least * 64 / l2);
    add("memory.partials_l2", t_.has_partials() ? 4 * kernel_.points(kernel_.spatial_axes()) * t_.split / l2 : 0);
    add("memory.panel_l1", t_.panel < 0 ? 0 : 4 * t_.chunk_points(kernel_) * t_.panel_width(kernel_) / l1);
  }

  void describe_lookups() {
    const std::vector<int> lookups = kernel_.lookups();
    if (lookups.empty()) return;
    double lines = 0;
    double table_bytes = 0;
    double tile_bytes = 0;
    for (const int number : lookups) {
      const Kernel::Access& access = kernel_.accesses[number];
      lines += kernel_.points(kernel_.axes_of(access)) / 16;
      table_bytes += 4 * static_cast<double>(kernel_.buffers[access.buffer].elements);
      const bool in_rows = t_.vector_axis >= 0 && kernel_.is_contiguous(access, t_.vector_axis);
      tile_bytes = 4 * (!in_rows ? 1
                        : along_ ? extent(t_.vector_axis)
                                 : static_cast<double>(t_.tile_extent(t_.vector_axis)));
    }
    double ahead = 0;
    for (const Lookahead& lookup : lookaheads(kernel_, t_)) ahead += lookup.lines * static_cast<double>(t_.prefetch);
    // Even without prefetching, a core has several misses on their way at once.
    const double waiting = lines * std::max(300 / (8 + ahead), 12.0);
    memory_cycles_ += waiting;
    add("rows.ahead", ahead);
    add("rows.tile_bytes", tile_bytes);
    add("rows.table_l2", table_bytes / static_cast<double>(target_.l2_bytes));
    add("rows.waiting", waiting / cycles_);
  }

  /// The consecutive bytes of the first store that one task writes, and that one thread does.
  std::pair<double, double> written_runs() const {
    const Kernel::Access& access = kernel_.accesses[kernel_.stores[0].access];
    const auto run_of = [&](int axis, double parts) {
      return 4 * std::abs(static_cast<double>(access.strides[axis])) * extent(axis) / parts;
    };
    const double whole = 4 * kernel_.points(kernel_.spatial_axes());
    const AxisSet first = t_.tasks_panel_major ? kernel_.values[t_.panel].axes : kernel_.spatial_axes();
    double task = whole;
    double thread = whole;
    for (int axis = kernel_.spatial - 1; axis >= 0; --axis) {
      if (t_.parts[axis] == 1) continue;
      task = std::min(task, run_of(axis, static_cast<double>(t_.parts[axis])));
      if (t_.parallel && t_.split == 1 && (first & only(axis)) != 0) thread = run_of(axis, target_.threads);
    }
    return {task, thread};
  }

  void describe_tasks() {
    double largest = 1.0 / t_.split;
    if (t_.split > 1) largest = std::ceil(extent(kernel_.spatial) / t_.split) / extent(kernel_.spatial);
    for (int axis = 0; axis < kernel_.spatial; ++axis) {
      const auto most = ir::ceil_div(t_.tile_count(kernel_, axis), t_.parts[axis]) * t_.tile_extent(axis);
      largest *= std::min(static_cast<double>(most) / extent(axis), 1.0);
    }
    const double threads = t_.parallel ? std::min<double>(target_.threads, tasks_) : 1;
    const double share = std::max(largest, std::ceil(tasks_ / threads) / tasks_);
    const double serial = cycles_ + memory_cycles_;
    const double waiting = threads > 1 ? 1500 : 20;
    const auto [task_run, thread_run] = written_runs();
    add("tasks.count", tasks_);
    add("tasks.threads", threads);
    add("tasks.share", share);
    add("tasks.largest", largest);
    add("tasks.uneven", largest * tasks_);
    add("tasks.cycles", cycles_ / tasks_);
    add("tasks.tiles", tiles_ * t_.split / tasks_);
    add("tasks.split", t_.split);
    add("tasks.run", task_run);
    add("tasks.thread_run", thread_run);
    add("tasks.serial", serial);
    add("tasks.waiting", waiting / (serial * share + waiting));
    add(estimate_trait, (serial * share + waiting) / steps_);
  }

  const Kernel& kernel_;
  const Target& target_;
  const Tiling& t_;
  bool along_; ///< whether vectors run along the reduction
  double steps_;
  std::vector<double> mean_tile_;
  double tiles_ = 1;
  double chunks_ = 1;
  double tasks_ = 1;
  Work inner_;
  Work outer_;
  double spills_ = 0;
  double cycles_ = 0;
  double memory_cycles_ = 0;
  Traits traits_;
};

} // namespace

Traits tiling_traits(const Kernel& kernel, const Target& target, const Tiling& tiling) {
  return kernel.unique ? unique_traits(kernel, target, tiling) : Describer(kernel, target, tiling).run();
}

} // namespace halograd::backend::cpu
