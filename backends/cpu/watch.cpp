#include "backends/cpu/watch.h"

#include <map>
#include <utility>

#include "backends/codegen/arithmetic.h"

namespace halograd::backend::cpu {
namespace {

using ir::Op;

std::string result_name(int lanes) { return "watched" + std::to_string(lanes); }
HExpr result_of(int lanes) { return load(u32, result_name(lanes), ramp(0, lanes)); }

} // namespace

HExpr may_be_non_finite(const std::vector<HExpr>& vectors) {
  std::map<int, HExpr> sums;
  for (const HExpr& vector : vectors) {
    HExpr& sum = sums[vector.type().lanes()];
    sum = sum.defined() ? operation(Op::Add, vector.type().bits() == 64 ? f64 : f32, {sum, vector}) : vector;
  }
  HExpr any;
  for (const auto& [lanes, sum] : sums) {
    const HExpr each = !operation(Op::IsFinite, boolean, {sum});
    const HExpr own = lanes == 1 ? each : hl::VectorReduce::make(hl::VectorReduce::Or, each, 1);
    any = any.defined() ? any || own : own;
  }
  return any;
}

Stmt Watch::note(const HExpr& value) {
  const int lanes = value.type().lanes();
  widths_.insert(lanes);
  const DType type = value.type().bits() == 64 ? f64 : f32;
  const HExpr widened = value.type().is_float() ? value : operation(Op::Cast, f32, {value});
  const HExpr product = operation(Op::Mul, type, {widened, spread(opaque(constant(type, {})), lanes)});
  // The upper half of an f64 that is zero or NaN reads as such an f32.
  const HExpr word = type == f32 ? operation(Op::BitCast, u32, {product})
                                 : operation(Op::Cast, u32, {operation(Op::BitCast, i64, {product}) >> 32});
  return store(result_name(lanes), ramp(0, lanes), result_of(lanes) | word);
}

Stmt Watch::around(const Stmt& stage) {
  Stmt whole = stage;
  for (const int lanes : std::exchange(widths_, {})) {
    const std::string name = result_name(lanes);
    const HExpr any_bits = operation(Op::BitCast, f32, {fold_lanes(Op::Or, u32, result_of(lanes))});
    whole = sequence({store(name, ramp(0, lanes), hl::make_zero(halide_type(u32))), whole,
                      hl::AssertStmt::make(operation(Op::IsFinite, boolean, {any_bits}), 1)});
    whole = allocate(name, u32, lanes, whole, lanes);
  }
  return whole;
}

} // namespace halograd::backend::cpu
