#pragma once

// Finding distinct keys: the choices, what they cost, and the code.

#include "backends/codegen/loops.h"
#include "backends/cpu/tiling.h"
#include "backends/schedule/schedule.h"

namespace halograd::backend::cpu {

/// The sizes of a unique kernel.
struct Keys {
  explicit Keys(const Kernel& kernel);

  std::int64_t passes(int digit_bits) const { return ir::ceil_div(bits, digit_bits); }

  std::int64_t count; ///< at most
  ir::Range range;
  int bits;           ///< of a key, once the range's lowest is subtracted
  std::int64_t words; ///< of a bitmap over the range
};

Tiling choose_unique(const Kernel& kernel, const Chooser& choose);
Traits unique_traits(const Kernel& kernel, const Target& target, const Tiling& tiling);

struct UniqueCode {
  Stmt body;
  std::vector<std::int64_t> work_bytes; ///< the sizes of the work buffers that follow the kernel's own
};

/// A unique kernel over its first `live` positions. Every method writes the same elements.
UniqueCode lower_unique(const Kernel& kernel, const Tiling& tiling, const HExpr& live, Names& names);

} // namespace halograd::backend::cpu
