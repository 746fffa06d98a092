#pragma once

// The steps that halograd is checked and timed on. The small size has awkward extents.

#include "halograd/dsl.h"

namespace workloads {

/// By a name such as "mlp" or "mlp_small".
halograd::Step by_name(std::string_view name);

} // namespace workloads
