#pragma once

#include "backends/codegen/emitter.h"
#include "backends/cpu/tiling.h"

namespace halograd::backend::cpu {

/// A lookup whose rows can be prefetched.
struct Lookahead {
  int access;
  int axis;     ///< along which later ids lie
  double lines; ///< cache lines that one step along it takes
};

/// Those of a kernel's lookups that have one row for all lanes of a vector.
std::vector<Lookahead> lookaheads(const Kernel& kernel, const Tiling& tiling);

/// Prefetches, once, each cache line that these points start in, or the one `ahead` elements further.
void ask_for_lines(const Kernel& kernel, const Kernel::Access& access, const std::vector<Point>& points,
                   Emitter& emitter, std::int64_t ahead = 0);

/// Whether the panel is read straight from memory, at addresses that are known a panel ahead.
bool can_fetch_panel(const Kernel& kernel, const Tiling& tiling);

/// Prefetches one share of the panel after the one that starts at `position`. Each of the tiles that use a panel takes
/// a share, and `turn` is its number among them.
Stmt fetch_next_panel(const Kernel& kernel, const Tiling& tiling, const Position& position, const HExpr& turn,
                      Names& names);

/// Prefetches the lines that `lookups` will take at these points `distance` steps after `position`.
Stmt prefetch(const Kernel& kernel, const std::vector<Lookahead>& lookups, std::int64_t distance,
              const Position& position, const std::vector<Point>& points, Names& names);

} // namespace halograd::backend::cpu
