#pragma once

// How default schedules cut a kernel into tasks whose operands fit the caches.

#include "backends/cpu/tiling.h"
#include "backends/target/target.h"

namespace halograd::backend::cpu {

/// The distinct elements that a value takes.
double elements_of(const Kernel& kernel, int id);

/// `Tiling::parts` that give at least `tasks` tasks whose operands fit the cache, for the least extra traffic.
std::vector<std::int64_t> cache_parts(const Kernel& kernel, const Target& target, const Tiling& tiling,
                                      std::int64_t tasks);

/// Whether a contraction has a factor that the second-level cache cannot hold beside the other.
bool is_large_product(const Kernel& kernel, const Target& target, const Tiling& tiling);

/// `Tiling::parts` for such a product, after Goto and van de Geijn, "Anatomy of high-performance matrix multiplication"
/// (2008): one chunk of a panel stays in the first-level cache, and one of a task's rows in the second. It gives about
/// `tasks` tasks if they are not too thin.
std::vector<std::int64_t> product_parts(const Kernel& kernel, const Target& target, const Tiling& tiling,
                                        std::int64_t tasks);

} // namespace halograd::backend::cpu
