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
    sum = sum.defined() ? operation(Op::Add, f32, {sum, vector}) : vector;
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
  const HExpr product = operation(Op::Mul, f32, {value, spread(opaque(0.0F), lanes)});
  return store(result_name(lanes), ramp(0, lanes), result_of(lanes) | operation(Op::BitCast, u32, {product}));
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
