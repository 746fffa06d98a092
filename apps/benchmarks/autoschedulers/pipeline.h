#pragma once

#include "backends/codegen/halide_ir.h"
#include "backends/kernel/kernel.h"

namespace halograd::baseline {

/// A kernel as a pipeline of Funcs with no schedule, over the given operands.
struct Translation {
  Halide::Func result; ///< a value for each store; its first dimension is the innermost spatial axis
  std::vector<Halide::Argument> parameters;
  std::vector<Halide::Buffer<>> views; ///< one for each parameter
  std::vector<int> extents;            ///< of `result`
};

/// Whether each output is a pure function of its position, as a Func's must be.
bool can_translate(const backend::Kernel& kernel);

/// How many elements before and after a buffer its views may read. A Func also makes the reads that a kernel's guards
/// skip, and a scheduler may copy a whole view.
std::int64_t reach_of(const backend::Kernel& kernel, int buffer);

/// The kernel's axes must have their live extents. `buffers` must outlive the views.
Translation translate(const backend::Kernel& kernel, const std::vector<void*>& buffers);

} // namespace halograd::baseline
