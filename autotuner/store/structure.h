#pragma once

#include "backends/kernel/kernel.h"
#include "costmodel/records/records.h"

namespace halograd::tuning {

/// A token for each of the largest buffers that a kernel accesses, and for each of its costliest kinds of operation.
/// They are read from the formulas, so they describe a user's own operator as well as any other.
std::vector<cost::Fields> structure_of(const backend::Kernel& kernel);

} // namespace halograd::tuning
