#pragma once

// The IR's operations as Halide expressions, under the floating-point policy of docs/internals/architecture.md: IEEE
// arithmetic in the order written, except that a product may fuse with one addition.

#include "backends/codegen/halide_ir.h"

namespace halograd::backend {

/// A u32 variable whose value, 0, is hidden from the optimiser. Fused operations tell LLVM that no value is infinite or
/// NaN, so infinite constants and tests for them are combined with this variable to keep them.
inline constexpr const char* opaque_zero = "zero";

/// Returns its argument unchanged, but hides the value from the optimiser.
HExpr opaque(const HExpr& x);
HExpr constant(DType type, ir::Scalar value);
/// Arguments have equal lanes, and should be variables, as they may be used several times.
HExpr operation(ir::Op op, DType result, const std::vector<HExpr>& args);
/// a * b + c, rounded once where the target can.
HExpr multiply_add(const HExpr& a, const HExpr& b, const HExpr& c);
/// a * b + c, but exactly `c` wherever `a` is zero, even if `b` is NaN or infinite.
HExpr multiply_add_no_nan(const HExpr& a, const HExpr& b, const HExpr& c);
/// Two f32 as bf16, in one u32.
HExpr pair_of(const HExpr& low, const HExpr& high);
/// `c` plus the dot products of the bf16 pairs in two u32. With `no_nan`, a zero in `a` adds nothing.
HExpr add_dot_of_pairs(const HExpr& a, const HExpr& b, const HExpr& c, bool no_nan);
/// Folds a vector's lanes with `op`, in a fixed order.
HExpr fold_lanes(ir::Op op, DType type, const HExpr& vector);

} // namespace halograd::backend
