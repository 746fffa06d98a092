#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "backends/gpu/estimate.h"

namespace halograd::backend::gpu {

/// What one stage of a kernel's code was made from, so that it can be made again as part of a larger launch.
class Piece {
public:
  Piece(Kernel kernel, const Mapping& mapping, const Estimate& estimate)
      : kernel(std::move(kernel)), mapping(mapping), estimate(estimate) {}

  /// The kernel's default for blocks of this size, or `alone` for one such block. Null if it has no plausible one.
  const Piece* refitted(const runtime::DeviceInfo& device, int threads, bool alone) const;

  const Kernel kernel;
  const Mapping mapping;
  const Estimate estimate;

private:
  mutable std::mutex mutex_;
  mutable std::map<std::pair<int, bool>, std::unique_ptr<Piece>> refitted_;
};

} // namespace halograd::backend::gpu
