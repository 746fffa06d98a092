#pragma once

#include "halograd/ir/node.h"

namespace halograd::ir {

/// Makes every read in a user's formula safe, and returns the formula:
/// - an index that depends on data gets a run-time check, appended to `checks`;
/// - any other index that leaves its axis, where no `select` guards it, is an error now;
/// - positions past a counted axis's run-time length read as zero.
Expr guard_reads(const Expr& body, std::vector<Check>& checks);

} // namespace halograd::ir
