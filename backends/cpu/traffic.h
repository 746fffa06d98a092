#pragma once

#include "backends/cpu/tiling.h"

namespace halograd::backend::cpu {

/// Estimates how a tiling's loops use a cache, from the memory that each loop touches.
class Traffic {
public:
  struct Cache {
    double bytes;
    double line = 64;
    double way = 0; ///< if not 0, addresses this far apart compete for one set
  };

  Traffic(const Kernel& kernel, const Tiling& tiling);

  /// The lines that a whole run fetches into the cache.
  double misses(const Cache& cache) const;
  /// The bytes of the cache that one tile needs for one chunk of the reduction, and that one task needs.
  double tile_bytes(const Cache& cache) const { return footprint(levels_[tile_level_], cache).pressure; }
  double task_bytes(const Cache& cache) const { return footprint(levels_[task_level_], cache).pressure; }
  /// The lines that all tasks fetch if they share nothing.
  double task_misses(const Cache& cache) const { return fetched(levels_[task_level_], cache); }

private:
  struct Operand {
    std::vector<std::pair<double, int>> steps; ///< bytes and axis, the shortest first
    double element_bytes;
    bool dense; ///< in scratch memory, laid out as the loops read it
  };
  /// For each axis, how many steps of it a loop and those inside it cover.
  using Level = std::vector<double>;
  struct Footprint {
    double lines = 0;
    double pressure = 0; ///< bytes, counting the sets that an operand's stride leaves empty
  };

  void add_operand(const Kernel::Access& access, bool dense);
  void add_loop(int axis, double covered);
  Footprint footprint(const Level& level, const Cache& cache) const;
  double fetched(const Level& level, const Cache& cache) const;

  const Kernel& kernel_;
  std::vector<Operand> operands_;
  std::vector<Level> levels_; ///< from the inside out
  std::size_t tile_level_ = 0;
  std::size_t task_level_ = 0;
};

} // namespace halograd::backend::cpu
