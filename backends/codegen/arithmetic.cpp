#include "backends/codegen/arithmetic.h"

#include <bit>
#include <cmath>

#include <fmt/core.h>

#include "backends/codegen/float_ir.h"
#include "halograd/error.h"
#include "support/half.h"

namespace halograd::backend {
namespace {

using namespace floats;
using ir::Op;

/// `a` if `a_wins`, else `b`; NaN if either is. `a_wins` is false when they are unordered.
HExpr extreme(const HExpr& a_wins, const HExpr& a, const HExpr& b) {
  return as_float(bits(choose(a_wins, a, b)) |
                  hl::Select::make(equal(a, a), word(a, 0), word(a, UINT64_MAX >> (64 - a.type().bits()))));
}

HExpr real_operation(Op op, const HExpr& a, const HExpr& b) {
  const bool is_double = a.type().bits() == 64;
  const auto function = [&] { return is_double ? double_function(op, a, b) : single_function(op, a, b); };
  switch (op) {
  case Op::Neg: return negate(a);
  case Op::Abs: return magnitude(a);
  case Op::Relu: return choose(less(a, like(a, 0)), like(a, 0), a);
  case Op::Floor: return call(is_double ? "floor_f64" : "floor_f32", {a});
  case Op::Round: return Halide::round(a);
  case Op::IsFinite: return finite_bits(a);
  case Op::Sqrt: return call(is_double ? "sqrt_f64" : "sqrt_f32", {a});
  case Op::Add: return add(a, b);
  case Op::Sub: return sub(a, b);
  case Op::Mul: return mul(a, b);
  case Op::MulNoNan: return choose(equal(a, like(a, 0)), like(a, 0), mul(a, b));
  case Op::Div: return div(a, b);
  case Op::Mod:
    return let(function(), [&](const HExpr& rest) {
      const HExpr zero = like(a, 0);
      return choose((less(rest, zero) && less(zero, b)) || (less(zero, rest) && less(b, zero)), add(rest, b), rest);
    });
  case Op::Min: return extreme(less(a, b), a, b);
  case Op::Max: return extreme(less(b, a), a, b);
  case Op::Less: return less(a, b);
  case Op::LessEqual: return less(a, b) || equal(a, b); // Halide's <= is true for NaN; LLVM merges these two
  case Op::Equal: return equal(a, b);
  default: return function();
  }
}

HExpr bool_operation(Op op, const HExpr& a, const HExpr& b) {
  if (op == Op::Not) return !a;
  if (op == Op::And || op == Op::Min) return a && b;
  if (op == Op::Or || op == Op::Max) return a || b;
  const HExpr differ = (a && !b) || (b && !a);
  return op == Op::Xor ? differ : !differ;
}

HExpr integer_operation(Op op, const HExpr& a, const HExpr& b) {
  const Halide::Type type = a.type();
  const HExpr zero = hl::make_zero(type);
  // Halide assumes that signed arithmetic never overflows, so what may wrap is done unsigned.
  const auto wrapped = [&](const HExpr& x) { return Halide::reinterpret(type, x); };
  const HExpr shift = bits(b) & (type.bits() - 1);
  // Halide's remainder is never negative; ours has the divisor's sign.
  const auto overshoots = [&] { return b < zero && hl::Mod::make(a, b) != zero; };
  const bool plain_divisor = type.is_uint() || hl::is_positive_const(b);
  switch (op) {
  case Op::Neg: return wrapped(bits(zero) - bits(a));
  case Op::Abs: return hl::Select::make(a < zero, wrapped(bits(zero) - bits(a)), a);
  case Op::Not: return ~a;
  case Op::Add: return wrapped(bits(a) + bits(b));
  case Op::Sub: return wrapped(bits(a) - bits(b));
  case Op::Mul: return wrapped(bits(a) * bits(b));
  case Op::Div: return plain_divisor ? hl::Div::make(a, b) : hl::Div::make(a, b) - Halide::cast(type, overshoots());
  case Op::Mod:
    return plain_divisor ? hl::Mod::make(a, b) : hl::Mod::make(a, b) + hl::Select::make(overshoots(), b, zero);
  case Op::Min: return hl::Min::make(a, b);
  case Op::Max: return hl::Max::make(a, b);
  case Op::Less: return a < b;
  case Op::LessEqual: return a <= b;
  case Op::Equal: return a == b;
  case Op::And: return a & b;
  case Op::Or: return a | b;
  case Op::Xor: return a ^ b;
  case Op::ShiftLeft: return wrapped(bits(a) << shift);
  case Op::ShiftRight: return a >> shift;
  default: throw InternalError(fmt::format("{} of an integer", ir::info(op).name));
  }
}

HExpr convert(const HExpr& x, DType to) {
  const Halide::Type type = halide_type(to, x.type().lanes());
  if (x.type().bits() == 16) return floats::widened(x);
  if (size_of(to) == 2) return narrowed(x, to);
  if (is_float(to) && x.type().is_float()) return hl::Cast::make(type, x);
  if (to == boolean) return x.type().is_float() ? !equal(x, like(x, 0)) : x != hl::make_zero(x.type());
  if (!x.type().is_float()) return hl::Cast::make(type, x);
  const ir::Range range = ir::range_of(to);
  const HExpr above_lowest = hl::Select::make(less(x, like(x, static_cast<double>(range.high))),
                                              hl::Cast::make(type, x), hl::make_const(type, range.high));
  return hl::Select::make(less(like(x, static_cast<double>(range.low)), x), above_lowest,
                          hl::make_const(type, range.low));
}

} // namespace

HExpr opaque(const HExpr& x) { return as_float(hidden(bits(x))); }

HExpr constant(DType type, ir::Scalar value) {
  if (!is_float(type)) return hl::make_const(halide_type(type), value.integer);
  const auto rounded = static_cast<float>(value.real);
  if (type == f64) return std::isfinite(value.real) ? HExpr(value.real) : special(HExpr(0.0), rounded);
  if (type == bf16) return hl::make_const(halide_type(type), as_brain_float(rounded).bits);
  if (type == f16) return hl::make_const(halide_type(type), std::bit_cast<std::int16_t>(as_half(rounded)));
  return std::isfinite(rounded) ? HExpr(rounded) : special(0.0F, rounded);
}

HExpr multiply_add(const HExpr& a, const HExpr& b, const HExpr& c) { return hl::Add::make(hl::Mul::make(a, b), c); }

HExpr multiply_add_no_nan(const HExpr& a, const HExpr& b, const HExpr& c) {
  return choose(equal(a, like(a, 0)), c, multiply_add(a, b, c));
}

HExpr operation(Op op, DType result, const std::vector<HExpr>& args) {
  const HExpr& a = args.front();
  const HExpr& b = args.back();
  if (op == Op::Cast) return convert(a, result);
  if (op == Op::BitCast) return Halide::reinterpret(halide_type(result, a.type().lanes()), a);
  if (op == Op::Select) return choose(a, args[1], b);
  if (op == Op::Pair) return pair_of(a, b);
  if (op == Op::IsFinite && a.type().bits() == 16) return real_operation(op, floats::widened(a), b);
  if (a.type().is_float()) return real_operation(op, a, b);
  return a.type().is_bool() ? bool_operation(op, a, b) : integer_operation(op, a, b);
}

HExpr fold_lanes(Op op, DType type, const HExpr& vector) {
  const int lanes = vector.type().lanes();
  if (lanes == 1) return vector;
  const auto combine = [&](const HExpr& x, const HExpr& y) {
    return let(x, [&](const HExpr& a) { return let(y, [&](const HExpr& b) { return operation(op, type, {a, b}); }); });
  };
  // With AVX-512, LLVM 21 can abort on a sum of lanes that it knows to be below 256, so the range is hidden.
  const bool counts = op == Op::Add && !is_float(type) && type != boolean;
  return let(counts ? hidden(vector) : vector, [&](const HExpr& v) {
    const auto part = [&](int first, int count) { return hl::Shuffle::make_slice(v, first, 1, count); };
    const HExpr folded = fold_lanes(op, type, combine(part(0, lanes / 2), part(lanes / 2, lanes / 2)));
    return lanes % 2 == 0 ? folded : combine(folded, part(lanes - 1, 1));
  });
}

} // namespace halograd::backend
