#pragma once

#include "backends/kernel/kernel.h"
#include "backends/plan/layout.h"

namespace halograd::backend {

struct BoundKernel {
  Kernel kernel;
  std::vector<int> storage; ///< for each of the kernel's buffers
};

/// Where a group's tensors are, and how far its loops have come.
struct Surroundings {
  const Layouts& layouts;
  const LoopStorage& loop_storage;
  /// Numbers the memory of a node. An update in place has the number of its variable.
  std::function<int(const ir::NodePtr&)> storage_of;
  std::vector<ir::NodePtr> steps; ///< for each of the group's loops, an i32 scalar that the runtime sets
  ir::NodePtr slice;              ///< the same for the slice of the batch, or null
  std::int64_t slices = 1;
};

/// Flattens a group: applies layouts, clamps the indices that might leave their tensors, splits axes to
/// remove divisions, and sorts and merges axes into a canonical form.
BoundKernel make_kernel(const Group& group, const Surroundings& surroundings);

/// The kernel for one of `slices` equal parts of a spatial axis, on one thread. The buffers that the axis moves through
/// are cut down to match. It computes all of its part, whatever the axis's count.
Kernel slice_of(Kernel kernel, int axis, std::int64_t slices);

/// For each type, fills a buffer with zeros, or if it `copies`, from the buffer after it.
Kernel move_kernel(const std::vector<DType>& types, const Shape& shape, bool copies);

} // namespace halograd::backend
