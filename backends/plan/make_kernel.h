#pragma once

#include "backends/kernel/kernel.h"
#include "backends/plan/layout.h"

namespace halograd::backend {

struct BoundKernel {
  Kernel kernel;
  std::vector<int> storage; ///< for each of the kernel's buffers
};

/// The part of an axis that a kernel covers in one turn of the loops around it.
struct Cut {
  Expr axis;
  Expr start;
  Dim dim;
};

/// Where a group's tensors are, and how far its loops have come.
struct Surroundings {
  const Layouts& layouts;
  const LoopStorage& loop_storage;
  /// Numbers the memory of a node. An update in place has the number of its variable.
  std::function<int(const ir::NodePtr&)> storage_of;
  std::vector<Cut> cuts;
  bool is_serial = false;         ///< the other threads are busy with other turns
  const Blocks* blocks = nullptr; ///< the fusion group over blocks that it is in
};

/// Guards and checks decide whether a value is used; clamping its index makes sure that fetching it is always safe.
Expr clamped(const Expr& index, const Dim& dim);

/// Flattens a group: applies layouts, clamps the indices that might leave their tensors, splits axes to
/// remove divisions, and sorts and merges axes into a canonical form.
BoundKernel make_kernel(const Group& group, const Surroundings& surroundings);

/// The kernel for one of `slices` equal parts of a spatial axis, on one thread. The buffers that the axis moves through
/// are cut down to match. It computes all of its part, whatever the axis's count.
Kernel slice_of(Kernel kernel, int axis, std::int64_t slices);

/// For each type, fills a buffer with zeros, or if it `copies`, from the buffer after it.
Kernel move_kernel(const std::vector<DType>& types, const Shape& shape, bool copies);

} // namespace halograd::backend
