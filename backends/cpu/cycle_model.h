#pragma once

// Rough cycle counts for a CPU. They pick default schedules, steer the search, and give the cost model its traits.
// They never decide what is legal.

#include "backends/cpu/tiling.h"
#include "backends/target/target.h"

namespace halograd::backend::cpu {

/// A typical core. Times are in cycles.
namespace machine {
inline constexpr double issue_width = 2; ///< loads, or arithmetic operations, in a cycle
inline constexpr double multiply_add_latency = 4;
inline constexpr double transposed_copy = 3; ///< packing one vector of a panel by transposing
inline constexpr double spare_registers = 2; ///< that a product's tile leaves free on Arm
inline constexpr double memory_latency = 300;
inline constexpr double barrier = 1500;       ///< starting a stage on all threads, and waiting for them
inline constexpr double worth_threads = 20e3; ///< less work gains less from threads than moving its data costs
inline constexpr double worth_overlap = 15e3; ///< the same, for the time saved by running kernels side by side
inline constexpr double page_bytes = 4096;
inline constexpr double preferred_chunk = 256; ///< points of a reduction whose panel stays in the L1 cache
} // namespace machine

/// Instructions of straight-line code.
struct Work {
  double loads = 0;   ///< whole vectors that are loaded or stored
  double gathers = 0; ///< vectors that are loaded or stored lane by lane
  double operations = 0;
  double integers = 0; ///< index arithmetic that is the same for all lanes

  Work operator+(const Work& w) const {
    return {loads + w.loads, gathers + w.gathers, operations + w.operations, integers + w.integers};
  }
  double size(double lanes) const { return loads + 2 * gathers * lanes + operations + integers; }
  /// If loads and arithmetic overlap, and if they do not.
  double overlapped_cycles(double lanes) const {
    return std::max({loads + machine::issue_width * gathers * lanes, operations, size(lanes) / 2}) /
           machine::issue_width;
  }
  double serial_cycles(double lanes) const {
    return (loads + operations + integers) / machine::issue_width + gathers * lanes;
  }
};

/// What the code of one register tile does.
struct TileWork {
  Work step;      ///< each step of the reduction, without adding to the accumulators
  Work invariant; ///< what the steps use but does not change with them
  Work epilogue;
  Work stores;
  double points;
  double accumulators;
  double additions; ///< to the accumulators in each step, unless they are fused with a product
};

/// The kernel and the target must outlive it.
class CycleModel {
public:
  CycleModel(const Kernel& kernel, const Target& target);

  /// The analysis that all the estimates below are read from. `tile` replaces the tiling's own, so that it can be a
  /// ragged tile or the mean of all tiles.
  TileWork tile_work(const Tiling& tiling, const std::vector<double>& tile) const;
  /// The vector registers that a tile keeps in use, with `copies` of each accumulator.
  double live_registers(const std::vector<double>& tile, int copies) const;

  /// Cycles for the whole kernel on one core when it is vectorised along `axis`, or not at all for -1.
  double cycles_with_vector_axis(int axis) const;
  /// The plausible values of `Tiling::tile` for the vector axis and lanes in `tiling`, the fastest first.
  std::vector<std::vector<int>> ranked_tiles(const Tiling& tiling) const;
  /// What a complete tiling makes the processor do. Most counts are per full vector of the kernel's points, so that
  /// they mean the same at every size. The cost model learns what each one costs.
  Traits traits(const Tiling& tiling) const;

private:
  /// By multiplying by lane, in each step of a tile.
  double saved_loads(const Tiling& tiling, const std::vector<double>& tile, int unroll, bool is_packed) const;
  bool is_plausible(const std::vector<int>& tile) const;
  void add_tiles(Tiling tiling, int axis, int axes_left, std::vector<std::vector<int>>& found) const;
  double step_cycles(const Tiling& tiling, const std::vector<double>& tile) const;
  double sweep_cycles(const Tiling& tiling, std::vector<double> tile, int axis) const;

  const Kernel& kernel_;
  const Target& target_;
  std::vector<int> inner_;
  std::vector<int> outer_;
  std::vector<int> factors_;
  std::vector<int> packed_; ///< the factors that a tile loads ready-made, though they are no reads
};

} // namespace halograd::backend::cpu
