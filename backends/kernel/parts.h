#pragma once

// Kernels whose axes a GPU's fusion group cuts into parts.

#include "backends/kernel/kernel.h"

namespace halograd::backend {

/// Whether a spatial axis can become two, of which the inner has this extent.
bool can_split(const Kernel& kernel, int axis, std::int64_t inner);
/// The inner axis gets the number after `axis`.
void split_axis(Kernel& kernel, int axis, std::int64_t inner);

/// Makes a buffer hold only one part, without gaps. Each cut axis must step through it as a digit of the address does.
/// A position still counts from the start of its axis, so the lowering must subtract that of the part. Returns false,
/// and changes nothing, if the parts do not tile the buffer.
bool put_on_chip(Kernel& kernel, int buffer);

} // namespace halograd::backend
