#pragma once

// What the cost model is told about a kernel, whatever its schedule.

#include "backends/kernel/kernel.h"

namespace halograd::backend {

/// Traits whose names agree up to the dot go into one token of the cost model.
struct Trait {
  std::string name;
  double value;
};
using Traits = std::vector<Trait>;

/// Among the traits of a schedule, the one that adds its counts up to a rough time.
inline constexpr const char* estimate_trait = "tasks.estimate";

/// Finer than `Kernel::type()`, and like it read from the structure alone. A contraction is a "convolution" if a
/// window slides over a factor, "attention" if it is a batch of products, and otherwise a "matmul". A reduction
/// with a sliding window is a "pooling". Taking rows of a large table is a "lookup", or with a reduction a "bag".
std::string kernel_kind(const Kernel& kernel);

/// The traits of a kernel's work, its operations and each of its axes.
Traits kernel_traits(const Kernel& kernel);

/// The bytes that one run must read and write.
double bytes_moved(const Kernel& kernel);

/// How far, in elements, a step along each axis moves an access. A computed index counts as moving by one.
std::vector<std::int64_t> step_lengths(const Kernel& kernel, const Kernel::Access& access);

/// The access that a value comes from: its own, or the largest that it widens or pairs. Otherwise -1.
int source_access(const Kernel& kernel, int value);
/// A reduced axis along which the source of `value` is contiguous, so that packing can transpose whole vectors; or -1.
int transposable_axis(const Kernel& kernel, int value);

} // namespace halograd::backend
