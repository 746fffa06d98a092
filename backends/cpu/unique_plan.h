#pragma once

// The choices in finding distinct keys, and what they cost.

#include "backends/cpu/tiling.h"
#include "backends/schedule.h"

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

} // namespace halograd::backend::cpu
