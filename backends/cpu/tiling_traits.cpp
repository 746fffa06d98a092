// The cycle model applied to a complete tiling: its loops, caches and threads.

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/cycle_model.h"
#include "backends/cpu/factor_traits.h"
#include "backends/cpu/prefetch.h"
#include "backends/cpu/traffic.h"
#include "backends/cpu/unique.h"

namespace halograd::backend::cpu {
namespace {

using machine::page_bytes;

class Describer {
public:
  Describer(const CycleModel& model, const Kernel& kernel, const Target& target, const Tiling& tiling)
      : model_(model), kernel_(kernel), target_(target), t_(tiling), along_(tiling.vector_axis >= kernel.spatial),
        steps_(kernel.points(kernel.all_axes()) / target.lanes) {
    std::vector<double> mean_tile; // ragged tiles count as fractions of a full one
    for (int axis = 0; axis < kernel.spatial; ++axis) {
      const auto count = static_cast<double>(t_.tile_count(kernel, axis));
      tiles_ *= count;
      mean_tile.push_back(static_cast<double>(t_.vectors_along(kernel, axis)) / count);
      tasks_ *= static_cast<double>(t_.parts[axis]);
    }
    for (int axis = kernel.spatial; axis < kernel.rank(); ++axis) {
      const double splits = axis == kernel.spatial ? t_.split : 1;
      chunks_ *= splits * std::ceil(extent(axis) / splits / static_cast<double>(t_.chunk_extent(kernel, axis)));
    }
    tasks_ *= t_.tasks_in_part();
    work_ = model.tile_work(tiling, mean_tile);
  }

  Traits run() {
    describe_tile();
    describe_loops();
    describe_memory();
    describe_lookups();
    if (t_.panel >= 0) std::ranges::move(factor_traits(kernel_, target_, t_), std::back_inserter(traits_));
    describe_tasks();
    return std::move(traits_);
  }

private:
  void add(const char* name, double value) { traits_.push_back({name, value}); }
  double extent(int axis) const { return kernel_.points(only(axis)); }

  /// 0 without a guard, 1 if it is a branch, and 2 if it is a blend at every point.
  double guard_kind() const {
    if (kernel_.reductions.empty() || kernel_.reductions[0].guard < 0) return 0;
    const AxisSet axes = kernel_.values[kernel_.reductions[0].guard].axes;
    const bool unrolled = t_.unroll > 1 && (axes & only(kernel_.rank() - 1)) != 0;
    return has_axis(axes, t_.vector_axis) || unrolled || distinct_in_tile(t_.tile, axes) > 1 ? 2 : 1;
  }

  void describe_tile() {
    inner_ = kernel_.scatters ? work_.step + work_.stores : work_.step;
    outer_ = kernel_.scatters ? work_.epilogue : work_.epilogue + work_.stores;
    inner_.operations += work_.additions + (guard_kind() == 2 ? 2 * work_.points : 0);
    const double full = distinct_in_tile(t_.tile, kernel_.spatial_axes());
    const double live = model_.live_registers({t_.tile.begin(), t_.tile.end()}, along_ ? t_.unroll : 1);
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
    add("tile.chains", work_.accumulators * (along_ ? t_.unroll : 1));
    add("tile.ragged", 1 - whole);
    add("tile.guard", guard_kind());
    add("tile.loop_code", inner_.size(t_.lanes) * t_.unroll);
    add("tile.code", (inner_.size(t_.lanes) * t_.unroll + outer_.size(t_.lanes)) * variants);
    add("tile.loads", inner_.loads / work_.points);
    add("tile.gathers", inner_.gathers * t_.lanes / work_.points);
    add("tile.integers", inner_.integers / work_.points);
    add("tile.operations", inner_.operations / work_.points);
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
    const double latency = kernel_.reductions.empty() ? 0 : machine::multiply_add_latency / (along_ ? t_.unroll : 1);
    const double step = std::max(inner_.overlapped_cycles(t_.lanes) + spills_, latency);
    const double inner = entries * ((vectors + singles) * step + 0.25 * trips + (reduces ? 2 : 0));
    const double outer = tiles_ * (outer_.overlapped_cycles(t_.lanes) + 0.5);
    const double partials = t_.has_partials() ? tiles_ * (chunks_ + t_.split) * (work_.accumulators + 2) : 0;
    const double folds = along_ ? tiles_ * chunks_ * work_.accumulators * (5 + t_.unroll) : 0;
    double packing = 0;
    if (t_.pack) {
      const Kernel::Value& panel = kernel_.values[t_.panel];
      const bool contiguous =
          panel.access >= 0 && kernel_.is_contiguous(kernel_.accesses[panel.access], t_.vector_axis);
      packing = kernel_.points(panel.axes) / t_.lanes *
                (contiguous                                  ? 1
                 : transposable_axis(kernel_, t_.panel) >= 0 ? machine::transposed_copy
                                                             : t_.lanes);
      for (int axis = 0; axis < kernel_.spatial; ++axis)
        packing *= !has_axis(panel.axes, axis) ? static_cast<double>(t_.parts[axis]) : 1;
    }
    if (t_.pack_rows) {
      const AxisSet rows = kernel_.values[broadcast_factor(kernel_, t_)].axes;
      const bool is_lengthwise = transposable_axis(kernel_, broadcast_factor(kernel_, t_)) >= 0;
      packing += kernel_.points(rows) / (is_lengthwise ? t_.lanes : 2) * distinct_in_tile(t_.parts, ~rows);
    }
    cycles_ = inner + outer + partials + folds + packing + tasks_ * (5 + 3 * kernel_.spatial);
    add("loop.trips", trips);
    add("loop.leftover", (std::fmod(vectors, t_.unroll) + singles) / (vectors + singles));
    add("loop.chunk", reduced / chunks_);
    add("loop.step", step / work_.points);
    add("loop.inner", inner / steps_);
    add("loop.outer", outer / cycles_);
    add("loop.scattered", tiles_ * outer_.gathers * t_.lanes / cycles_);
    add("loop.partials", partials / cycles_);
    add("loop.folds", folds / cycles_);
    add("loop.packing", packing / cycles_);
    add("loop.entries", entries / cycles_);
    add("loop.cycles", cycles_ / steps_);
    add("loop.tiles",
        last < 0 || kernel_.spatial == 0
            ? 1
            : static_cast<double>(t_.tile_count(kernel_, kernel_.spatial - 1)) / static_cast<double>(t_.parts.back()));
    std::vector<int> ending; // the accesses after the reduction
    for (const Kernel::Store& store : kernel_.stores) ending.push_back(store.access);
    for (const int id : kernel_.outer_values()) {
      if (kernel_.values[id].access >= 0) ending.push_back(kernel_.values[id].access);
    }
    const Streams streams = streams_of(kernel_, t_, ending);
    add("loop.streams", streams.count);
    add("loop.run", streams.shortest);
    add("loop.crowding", streams.crowding);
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
    const double waiting = lines * std::max(machine::memory_latency / (8 + ahead), 12.0);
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
      if (t_.parallel && t_.split == 1 && has_axis(first, axis)) thread = run_of(axis, target_.threads);
    }
    return {task, thread};
  }

  void describe_tasks() {
    double largest = t_.split > 1 ? std::ceil(extent(kernel_.spatial) / t_.split) / extent(kernel_.spatial) : 1;
    largest /= t_.owners;
    for (int axis = 0; axis < kernel_.spatial; ++axis) {
      const auto most = ir::ceil_div(t_.tile_count(kernel_, axis), t_.parts[axis]) * t_.tile_extent(axis);
      largest *= std::min(static_cast<double>(most) / extent(axis), 1.0);
    }
    const double threads = t_.parallel ? std::min<double>(target_.threads, tasks_) : 1;
    const double busiest = std::max(largest, std::ceil(tasks_ / threads) / tasks_);
    const double serial = cycles_ + memory_cycles_;
    const double waiting = threads > 1 ? machine::barrier : 20;
    const auto [task_run, thread_run] = written_runs();
    add("tasks.count", tasks_);
    add("tasks.threads", threads);
    add("tasks.share", busiest);
    add("tasks.largest", largest);
    add("tasks.uneven", largest * tasks_);
    add("tasks.cycles", cycles_ / tasks_);
    add("tasks.tiles", tiles_ * t_.tasks_in_part() / tasks_);
    add("tasks.split", t_.split);
    add("tasks.run", task_run);
    add("tasks.thread_run", thread_run);
    add("tasks.serial", serial);
    add("tasks.waiting", waiting / (serial * busiest + waiting));
    add(estimate_trait, (serial * busiest + waiting) / steps_);
  }

  const CycleModel& model_;
  const Kernel& kernel_;
  const Target& target_;
  const Tiling& t_;
  bool along_; ///< whether vectors run along the reduction
  double steps_;
  double tiles_ = 1;
  double chunks_ = 1;
  double tasks_ = 1;
  TileWork work_;
  Work inner_;
  Work outer_;
  double spills_ = 0;
  double cycles_ = 0;
  double memory_cycles_ = 0;
  Traits traits_;
};

} // namespace

Traits CycleModel::traits(const Tiling& tiling) const {
  return kernel_.unique ? unique_traits(kernel_, target_, tiling) : Describer(*this, kernel_, target_, tiling).run();
}

} // namespace halograd::backend::cpu
