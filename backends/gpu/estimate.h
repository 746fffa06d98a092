#pragma once

// Rough counts of what a mapping asks of a GPU. They order mappings, and never decide what is legal.

#include "backends/gpu/mapping.h"
#include "backends/kernel/traits.h"
#include "backends/runtime/device/device.h"

namespace halograd::backend::gpu {

struct Estimate {
  double blocks = 0;
  double registers = 0;    ///< for each thread
  double shared_bytes = 0; ///< an upper bound
  double code = 0;         ///< instructions

  // For one thread, from start to end.
  double trips = 0;
  double instructions = 0;
  double memory_turns = 0;  ///< cycles in which its warp occupies the path to shared memory and the first cache
  double tensor_cycles = 0; ///< in which its warp occupies the multiprocessor's tensor cores
  double waits = 0;         ///< cycles of latency that it cannot hide itself

  double bytes = 0;        ///< the traffic of all blocks with the L2 cache
  double later_cycles = 0; ///< the cycles of the stages after the first

  double resident = 0; ///< blocks that a multiprocessor holds at once
  double cycles = 0;
};

class Estimator {
public:
  Estimator(const KernelAnalysis& analysis, const runtime::DeviceInfo& device);

  Estimate operator()(const Mapping& mapping) const;
  /// Whether the code should fit the registers, and compile in reasonable time.
  bool is_plausible(const Mapping& mapping, const Estimate& estimate) const;
  Traits traits(const Mapping& mapping) const;

private:
  /// An access, by how far a step along the innermost output and the innermost reduced axis moves it.
  struct Walk {
    std::array<double, 2> steps;
    std::array<bool, 2> is_vector;
  };
  /// The code inside the reduction, or after it.
  struct Work {
    double instructions = 0;
    double reads = 0;
    std::vector<Walk> walks;
  };

  Work work(const std::vector<int>& values, bool with_stores) const;
  double registers_allowed(const Mapping& mapping) const;
  double turns(const Work& work, const Mapping& mapping, int reducers) const;
  void direct(const Mapping& mapping, Estimate& estimate) const;
  void staged(const Product& product, const Mapping& mapping, Estimate& estimate) const;
  void warp_tiles(const Product& product, const Mapping& mapping, Estimate& estimate) const;
  void scatter(const Mapping& mapping, Estimate& estimate) const;
  void unique(const Mapping& mapping, Estimate& estimate) const;

  const KernelAnalysis& analysis_;
  runtime::DeviceInfo device_;
  Work inner_;
  Work outer_;
  double bytes_;
};

} // namespace halograd::backend::gpu
