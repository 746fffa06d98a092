#pragma once

// The pieces that arithmetic on floats is built from. Each takes f32 or f64, with any number of lanes.

#include <bit>
#include <cmath>

#include <fmt/core.h>

#include "backends/codegen/arithmetic.h"

namespace halograd::backend::floats {

using hl::Call;

/// A let's name need only differ from the names of enclosing lets, and must not vary between runs.
inline thread_local int depth = 0;

/// Names a value, so that using it twice does not compute it twice.
template <class Body> HExpr let(const HExpr& value, const Body& body) {
  if (value.as<hl::Variable>() != nullptr) return body(value);
  const std::string name = fmt::format("let{}", depth++);
  const HExpr result = body(hl::Variable::make(value.type(), name));
  --depth;
  return hl::Let::make(name, value, result);
}

inline HExpr like(const HExpr& x, double value) { return hl::make_const(x.type(), value); }
inline HExpr bits(const HExpr& x) { return Halide::reinterpret(x.type().with_code(Halide::Type::UInt), x); }
inline HExpr as_float(const HExpr& x) { return Halide::reinterpret(x.type().with_code(Halide::Type::Float), x); }
/// An unsigned constant as wide as `x`.
inline HExpr word(const HExpr& x, std::uint64_t value) {
  return hl::make_const(x.type().with_code(Halide::Type::UInt), value);
}
inline HExpr sign_bit(const HExpr& x) { return word(x, std::uint64_t{1} << (x.type().bits() - 1)); }
inline HExpr hidden(const HExpr& x) {
  const HExpr zero = Halide::cast(x.type().element_of(), hl::Variable::make(Halide::UInt(32), opaque_zero));
  return x ^ spread(zero, x.type().lanes());
}
inline HExpr special(const HExpr& x, float value) {
  const bool is_double = x.type().bits() == 64;
  return as_float(
      hidden(word(x, is_double ? std::bit_cast<std::uint64_t>(double{value}) : std::bit_cast<std::uint32_t>(value))));
}

inline HExpr strict(Call::IntrinsicOp op, const HExpr& a, const HExpr& b) {
  const bool compares = op == Call::strict_lt || op == Call::strict_eq;
  return Call::make(compares ? Halide::Bool(a.type().lanes()) : a.type(), op, {a, b}, Call::PureIntrinsic);
}
inline HExpr add(const HExpr& a, const HExpr& b) { return strict(Call::strict_add, a, b); }
inline HExpr sub(const HExpr& a, const HExpr& b) { return strict(Call::strict_sub, a, b); }
inline HExpr mul(const HExpr& a, const HExpr& b) { return strict(Call::strict_mul, a, b); }
inline HExpr div(const HExpr& a, const HExpr& b) { return strict(Call::strict_div, a, b); }
inline HExpr less(const HExpr& a, const HExpr& b) { return strict(Call::strict_lt, a, b); }
inline HExpr equal(const HExpr& a, const HExpr& b) { return strict(Call::strict_eq, a, b); }

/// Selects on the bits, because Halide would mark a select of floats as free of NaN.
inline HExpr choose(const HExpr& condition, const HExpr& a, const HExpr& b) {
  return a.type().is_float() ? as_float(hl::Select::make(condition, bits(a), bits(b)))
                             : hl::Select::make(condition, a, b);
}

inline HExpr negate(const HExpr& x) { return as_float(bits(x) ^ sign_bit(x)); }
inline HExpr magnitude(const HExpr& x) { return as_float(bits(x) & word(x, UINT64_MAX >> (65 - x.type().bits()))); }
inline HExpr finite_bits(const HExpr& x) {
  const HExpr exponent = word(x, x.type().bits() == 64 ? 0x7FF0000000000000U : 0x7F800000U);
  return (hidden(bits(x)) & exponent) != exponent;
}
inline HExpr call(const char* name, const std::vector<HExpr>& args) {
  return Call::make(args[0].type(), name, args, Call::PureExtern);
}

/// A NaN argument gives NaN.
inline HExpr clamp(const HExpr& x, double low, double high) {
  return let(x, [&](const HExpr& a) {
    return let(choose(less(a, like(a, low)), like(a, low), a),
               [&](const HExpr& b) { return choose(less(like(b, high), b), like(b, high), b); });
  });
}

/// Coefficients run from the constant term up.
HExpr polynomial(const HExpr& x, const std::vector<double>& coefficients);
/// A function from `Op::Exp` to `Op::Cos` other than the root, or a power, an angle or C's remainder, within a few
/// units in the last place.
HExpr single_function(ir::Op op, const HExpr& a, const HExpr& b);
HExpr double_function(ir::Op op, const HExpr& a, const HExpr& b);

HExpr exponential(const HExpr& argument);
HExpr exponential_minus_one(const HExpr& x);
/// ln(2) in two parts, of which the first multiplies every exponent of `x`'s type exactly.
double ln2_high(const HExpr& x);
double ln2_low(const HExpr& x);

/// Between f32 and the 16-bit floats, as support/half.h has it. It needs no instruction for them.
HExpr widened(const HExpr& half);
HExpr narrowed(const HExpr& x, DType type);

} // namespace halograd::backend::floats
