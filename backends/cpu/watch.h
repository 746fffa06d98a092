#pragma once

#include <set>

#include "backends/codegen/halide_ir.h"

namespace halograd::backend::cpu {

/// Whether any lane of any of these vectors of floats is NaN or infinite. It may also hold if their sum overflows.
HExpr may_be_non_finite(const std::vector<HExpr>& vectors);

/// Makes a stage return 1 if it stores NaN or infinity where its kernel watches. That takes no branch: only a finite
/// value times zero is zero, and the bits of those products are collected.
class Watch {
public:
  Stmt note(const HExpr& value);
  /// Wraps the whole stage, once all its tiles are emitted, in the code that sets up and tests those bits.
  Stmt around(const Stmt& stage);

private:
  std::set<int> widths_; ///< each has a running result
};

} // namespace halograd::backend::cpu
