#pragma once

// What halograd's own code reaches on this machine, with all of a target's threads.

#include "backends/target.h"

namespace halograd::tuning {

/// Operations a second, in a matrix product that stays in cache.
double probe_flops(const backend::Target& target);
/// Bytes a second, read and written, in an array that is too large for a cache of `cache_bytes`.
double probe_bandwidth(const backend::Target& target, double cache_bytes);

} // namespace halograd::tuning
