#pragma once

#include "backends/runtime/instance.h"

namespace halograd::tuning {

/// Runs a call up to one of its actions, and returns the contents of that action's `wanted` buffers, one after the
/// other.
std::string capture_operands(runtime::Instance& instance, int entry, const void* const* inputs,
                             runtime::Extents extents, int action, const std::vector<bool>& wanted);

} // namespace halograd::tuning
