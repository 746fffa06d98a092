#pragma once

// How much of its inputs and outputs one call has.

#include <algorithm>

#include "backends/runtime/tensor_info.h"

namespace halograd::runtime {

struct Extents {
  Extents(std::int64_t examples, const std::int64_t* lengths = nullptr) : examples(examples), lengths(lengths) {}

  std::int64_t length(const halograd_entry& entry, std::int64_t number) const {
    return lengths != nullptr ? lengths[number] : entry.lengths[number].capacity;
  }

  std::int64_t along(const halograd_entry& entry, const halograd_port& port, int axis) const {
    const std::int64_t full = port.info.shape[axis];
    if (axis == 0 && port.info.batched != 0) return full / entry.batch * examples;
    const std::int64_t named = port.lengths[axis];
    return named < 0 ? full : full / entry.lengths[named].capacity * length(entry, named);
  }

  /// What the caller has of a port.
  std::int64_t bytes(const halograd_entry& entry, const halograd_port& port) const {
    std::int64_t total = size_of(port.info.type);
    for (int axis = 0; axis < port.info.rank; ++axis) total *= along(entry, port, axis);
    return total;
  }

  /// Calls `copy(in the port's place, in the caller's memory, bytes)` for each stretch that is contiguous in both.
  template <class Copy>
  void for_each_run(const halograd_entry& entry, const halograd_port& port, const Copy& copy) const {
    const std::int64_t total = bytes(entry, port);
    int cut = port.info.rank - 1; // the last axis that is short, if any is
    std::int64_t inner = size_of(port.info.type);
    for (; cut > 0 && along(entry, port, cut) == port.info.shape[cut]; --cut) inner *= port.info.shape[cut];
    const std::int64_t run = cut > 0 ? inner * along(entry, port, cut) : total;
    for (std::int64_t done = 0; done < total; done += run) {
      std::int64_t offset = 0;
      std::int64_t rest = done / run;
      std::int64_t stride = inner;
      for (int axis = cut - 1; axis >= 0; rest /= along(entry, port, axis--)) {
        stride *= port.info.shape[axis + 1];
        offset += rest % along(entry, port, axis) * stride;
      }
      copy(offset, done, run);
    }
  }

  std::int64_t examples;       ///< -1 tells the other ranks that this rank's arguments are invalid
  const std::int64_t* lengths; ///< of the named axes, or null for their capacities
};

/// The turns of a loop over time, given the count if it has one. That is garbage after a check that a timer left out.
inline std::int32_t turns_of(const halograd_action& loop, std::int32_t count) {
  return loop.place_count > 1 ? std::clamp(count, 0, loop.tasks / loop.loop.scale) * loop.loop.scale : loop.tasks;
}

} // namespace halograd::runtime
