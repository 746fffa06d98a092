#pragma once

#include "backends/cpu/tiling.h"

namespace halograd::backend::cpu {

/// A lookup whose rows can be asked for before they are needed.
struct Lookahead {
  int access;
  int axis;     ///< along which later ids lie
  double lines; ///< cache lines that one step along it takes
};

/// Those of a kernel's lookups that have one row for all lanes of a vector.
std::vector<Lookahead> lookaheads(const Kernel& kernel, const Tiling& tiling);

} // namespace halograd::backend::cpu
