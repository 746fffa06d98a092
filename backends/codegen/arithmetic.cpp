#include "backends/codegen/arithmetic.h"

#include <bit>
#include <cmath>

#include <fmt/core.h>

#include "halograd/error.h"

namespace halograd::backend {
namespace {

using hl::Call;
using ir::Op;

/// A let's name need only differ from the names of enclosing lets, and must not vary between runs.
thread_local int depth = 0;

/// Names a value, so that using it twice does not compute it twice.
template <class Body> HExpr let(const HExpr& value, const Body& body) {
  if (value.as<hl::Variable>() != nullptr) return body(value);
  const std::string name = fmt::format("let{}", depth++);
  const HExpr result = body(hl::Variable::make(value.type(), name));
  --depth;
  return hl::Let::make(name, value, result);
}

HExpr like(const HExpr& x, double value) { return hl::make_const(x.type(), value); }
HExpr bits(const HExpr& x) { return Halide::reinterpret(x.type().with_code(Halide::Type::UInt), x); }
HExpr as_float(const HExpr& x) { return Halide::reinterpret(Halide::Float(32, x.type().lanes()), x); }
HExpr word(const HExpr& x, std::uint32_t value) { return hl::make_const(Halide::UInt(32, x.type().lanes()), value); }
HExpr hidden(const HExpr& x) {
  const HExpr zero = Halide::cast(x.type().element_of(), hl::Variable::make(Halide::UInt(32), opaque_zero));
  return x ^ spread(zero, x.type().lanes());
}
HExpr special(const HExpr& x, float value) { return as_float(hidden(word(x, std::bit_cast<std::uint32_t>(value)))); }

HExpr strict(Call::IntrinsicOp op, const HExpr& a, const HExpr& b) {
  const bool compares = op == Call::strict_lt || op == Call::strict_eq;
  return Call::make(compares ? Halide::Bool(a.type().lanes()) : a.type(), op, {a, b}, Call::PureIntrinsic);
}
HExpr add(const HExpr& a, const HExpr& b) { return strict(Call::strict_add, a, b); }
HExpr sub(const HExpr& a, const HExpr& b) { return strict(Call::strict_sub, a, b); }
HExpr mul(const HExpr& a, const HExpr& b) { return strict(Call::strict_mul, a, b); }
HExpr div(const HExpr& a, const HExpr& b) { return strict(Call::strict_div, a, b); }
HExpr less(const HExpr& a, const HExpr& b) { return strict(Call::strict_lt, a, b); }
HExpr equal(const HExpr& a, const HExpr& b) { return strict(Call::strict_eq, a, b); }

/// Selects on the bits, because Halide would mark a select of floats as free of NaN.
HExpr choose(const HExpr& condition, const HExpr& a, const HExpr& b) {
  return a.type().is_float() ? as_float(hl::Select::make(condition, bits(a), bits(b)))
                             : hl::Select::make(condition, a, b);
}

HExpr negate(const HExpr& x) { return as_float(bits(x) ^ word(x, 0x80000000U)); }
HExpr magnitude(const HExpr& x) { return as_float(bits(x) & word(x, 0x7FFFFFFFU)); }
HExpr finite_bits(const HExpr& x) { return (hidden(bits(x)) & word(x, 0x7F800000U)) != word(x, 0x7F800000U); }
HExpr call(const char* name, const std::vector<HExpr>& args) {
  return Call::make(args[0].type(), name, args, Call::PureExtern);
}

/// A NaN argument gives NaN.
HExpr clamp(const HExpr& x, double low, double high) {
  return let(x, [&](const HExpr& a) {
    return let(choose(less(a, like(a, low)), like(a, low), a),
               [&](const HExpr& b) { return choose(less(like(b, high), b), like(b, high), b); });
  });
}

/// `a` if `a_wins`, else `b`; NaN if either is. `a_wins` is false when they are unordered.
HExpr extreme(const HExpr& a_wins, const HExpr& a, const HExpr& b) {
  return as_float(bits(choose(a_wins, a, b)) | hl::Select::make(equal(a, a), word(a, 0), word(a, UINT32_MAX)));
}

/// Coefficients run from the constant term up.
HExpr polynomial(const HExpr& x, const std::vector<double>& coefficients) {
  HExpr result = like(x, coefficients.back());
  for (auto c = coefficients.rbegin() + 1; c != coefficients.rend(); ++c) result = multiply_add(result, x, like(x, *c));
  return result;
}

// The coefficients below are minimax fits of relative error. test/backends/codegen/maths_test.cpp checks the bounds.

/// factor * (exp(r) - 1 - r) / r^2 for |r| up to ln(2) / 2.
HExpr exp_tail(const HExpr& r, double factor) {
  std::vector<double> coefficients = {0.499999996, 0.166665772, 0.0416668532, 0.00836316309, 0.0013901344};
  for (double& c : coefficients) c *= factor;
  return polynomial(r, coefficients);
}

// ln(2) in two parts, of which the first multiplies small integers exactly.
constexpr double ln2_high = 0x1.63p-1;
constexpr double ln2_low = std::numbers::ln2 - ln2_high;

/// 2^(n - 1) * 2 exp(r). At the limits, the first factor is 0 or the product overflows, as it should.
HExpr exponential(const HExpr& argument) {
  constexpr double rounder = 0x1.8p23; // adding this constant leaves the nearest integer in the low bits
  return let(clamp(argument, -87.5, 89), [&](const HExpr& x) {
    return let(multiply_add(x, like(x, std::numbers::log2e), like(x, rounder)), [&](const HExpr& shifted) {
      return let(sub(shifted, like(x, rounder)), [&](const HExpr& n) {
        return let(multiply_add(n, like(x, -ln2_low), sub(x, mul(n, like(x, ln2_high)))), [&](const HExpr& r) {
          const HExpr twice = multiply_add(multiply_add(exp_tail(r, 2), r, like(x, 2)), r, like(x, 2));
          return mul(twice, as_float((bits(shifted) + word(x, 126)) << word(x, 23)));
        });
      });
    });
  });
}

HExpr exponential_minus_one(const HExpr& x) {
  return choose(less(magnitude(x), like(x, 0.3466)), multiply_add(mul(x, x), exp_tail(x, 1), x),
                sub(exponential(x), like(x, 1)));
}

/// x = 2^e * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
HExpr logarithm(const HExpr& x) {
  const HExpr root_half = word(x, 0x3F3504F3U);
  const HExpr normal = let(bits(x) - root_half, [&](const HExpr& shifted) {
    const Halide::Type integer = Halide::Int(32, x.type().lanes());
    return let(Halide::cast(x.type(), Halide::reinterpret(integer, shifted) >> 23), [&](const HExpr& e) {
      return let(sub(as_float((shifted & word(x, 0x007FFFFFU)) + root_half), like(x, 1)), [&](const HExpr& f) {
        const HExpr tail = polynomial(f, {-0.499999976, 0.333333254, -0.250007788, 0.200016367, -0.166270899,
                                          0.141961321, -0.131140607, 0.127774507, -0.0777812201});
        return multiply_add(e, like(x, ln2_high), add(f, multiply_add(mul(f, f), tail, mul(e, like(x, ln2_low)))));
      });
    });
  });
  const HExpr not_positive = choose(equal(x, like(x, 0)), special(x, -INFINITY), special(x, NAN));
  return choose(less(like(x, 0), x), choose(finite_bits(x), normal, x), not_positive);
}

/// The quotient undoes the rounding of 1 + x.
HExpr logarithm_of_one_plus(const HExpr& x) {
  return let(add(x, like(x, 1)), [&](const HExpr& u) {
    return choose(equal(u, like(x, 1)), x,
                  mul(logarithm(u), choose(finite_bits(u), div(x, sub(u, like(x, 1))), like(x, 1))));
  });
}

/// x * P(x^2) / Q(x^2). The fit passes 1 just before `limit`, so the result saturates at exactly 1.
HExpr odd_saturating(const HExpr& argument, double limit, const std::vector<double>& p, const std::vector<double>& q) {
  return let(clamp(argument, -limit, limit), [&](const HExpr& x) {
    return let(mul(x, x), [&](const HExpr& square) {
      return clamp(div(mul(x, polynomial(square, p)), polynomial(square, q)), -1, 1);
    });
  });
}

/// sin(x + quarters * pi / 2). x = n * pi / 2 + r, and n says whether the sine or the cosine of r is needed.
HExpr sine(const HExpr& x, std::uint32_t quarters, const char* library_function) {
  constexpr double rounder = 0x1.8p23;
  const HExpr near = let(multiply_add(x, like(x, 2 / std::numbers::pi), like(x, rounder)), [&](const HExpr& shifted) {
    const HExpr rest = let(sub(shifted, like(x, rounder)), [&](const HExpr& n) {
      HExpr r = x; // the first three parts of pi / 2 multiply n exactly
      for (const double part : {0x1.92p+0, 0x1.fb4p-12, 0x1.444p-24, 0x1.68c234p-39}) r = sub(r, mul(n, like(x, part)));
      return r;
    });
    return let(rest, [&](const HExpr& r) {
      return let(mul(r, r), [&](const HExpr& u) {
        const HExpr quadrant = bits(shifted) + word(x, quarters);
        const HExpr odd = mul(r, polynomial(u, {1, -0.166666538, 0.00833211011, -0.000195083445}));
        const HExpr even = polynomial(u, {1, -0.499999997, 0.0416666173, -0.0013886585, 2.43745564e-05});
        return as_float(bits(choose((quadrant & word(x, 1)) == word(x, 0), odd, even)) ^
                        ((quadrant & word(x, 2)) << word(x, 30)));
      });
    });
  });
  // Larger arguments need more digits of pi. The library is called only if some lane has one.
  return let(near, [&](const HExpr& value) {
    const HExpr is_far = !less(magnitude(x), like(x, 8192));
    return Call::make(x.type(), Call::if_then_else,
                      {fold_lanes(Op::Or, boolean, is_far), choose(is_far, call(library_function, {x}), value), value},
                      Call::PureIntrinsic);
  });
}

/// The angle in the first octant, mirrored into the octant of (x, y).
HExpr angle_of(const HExpr& y, const HExpr& x) {
  const HExpr is_steep = less(magnitude(x), magnitude(y));
  const HExpr on_diagonal = choose(equal(x, like(x, 0)), like(x, 0), like(x, 1)); // 0 / 0 and infinity / infinity
  const HExpr slope = magnitude(div(choose(is_steep, x, y), choose(is_steep, y, x)));
  return let(choose(equal(magnitude(x), magnitude(y)), on_diagonal, slope), [&](const HExpr& z) {
    const HExpr octant = let(mul(z, z), [&](const HExpr& u) {
      return multiply_add(mul(z, u),
                          polynomial(u, {-0.333331527, 0.199937728, -0.142110549, 0.10666003, -0.0755221055,
                                         0.0432118147, -0.0163678984, 0.00292068453}),
                          z);
    });
    const auto mirrored = [&](const HExpr& condition, double across, const HExpr& angle) {
      return let(angle, [&](const HExpr& a) { return choose(condition, sub(like(a, across), a), a); });
    };
    const HExpr sign = word(x, 0x80000000U);
    const HExpr upper =
        mirrored((bits(x) & sign) == sign, std::numbers::pi, mirrored(is_steep, std::numbers::pi / 2, octant));
    return as_float(bits(upper) | (bits(y) & sign));
  });
}

HExpr real_operation(Op op, const HExpr& a, const HExpr& b) {
  switch (op) {
  case Op::Neg: return negate(a);
  case Op::Abs: return magnitude(a);
  case Op::Relu: return choose(less(a, like(a, 0)), like(a, 0), a);
  case Op::Floor: return call("floor_f32", {a});
  case Op::Round: return Halide::round(a);
  case Op::IsFinite: return finite_bits(a);
  case Op::Exp: return exponential(a);
  case Op::Expm1: return exponential_minus_one(a);
  case Op::Log: return logarithm(a);
  case Op::Log1p: return logarithm_of_one_plus(a);
  case Op::Sqrt: return call("sqrt_f32", {a});
  case Op::Tanh:
    return odd_saturating(a, 10, {1, 0.134132468, 0.00353402667, 2.1251042e-05, 1.4269227e-08},
                          {1, 0.467465695, 0.0260227506, 0.000334886453, 8.14512253e-07});
  case Op::Erf:
    return odd_saturating(a, 4.5,
                          {1.12837915, 0.189667559, 0.0526681836, 0.00373837861, 0.000285063113, 2.06647003e-06},
                          {1, 0.501421279, 0.113819265, 0.014914342, 0.0011573844, 3.82700351e-05});
  case Op::Sigmoid: return div(like(a, 1), add(like(a, 1), exponential(negate(a))));
  case Op::Sin: return sine(a, 0, "sinf");
  case Op::Cos: return sine(a, 1, "cosf");
  case Op::Atan2: return angle_of(a, b);
  case Op::Pow: return call("powf", {a, b});
  case Op::Add: return add(a, b);
  case Op::Sub: return sub(a, b);
  case Op::Mul: return mul(a, b);
  case Op::MulNoNan: return choose(equal(a, like(a, 0)), like(a, 0), mul(a, b));
  case Op::Div: return div(a, b);
  case Op::Mod:
    return let(call("fmodf", {a, b}), [&](const HExpr& rest) {
      const HExpr zero = like(a, 0);
      return choose((less(rest, zero) && less(zero, b)) || (less(zero, rest) && less(b, zero)), add(rest, b), rest);
    });
  case Op::Min: return extreme(less(a, b), a, b);
  case Op::Max: return extreme(less(b, a), a, b);
  case Op::Less: return less(a, b);
  case Op::LessEqual: return less(a, b) || equal(a, b); // Halide's <= is true for NaN; LLVM merges these two
  case Op::Equal: return equal(a, b);
  default: throw InternalError(fmt::format("{} of f32", ir::info(op).name));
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
  if (type != f32) return hl::make_const(halide_type(type), value.integer);
  const auto rounded = static_cast<float>(value.real);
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
  const bool counts = op == Op::Add && type != f32 && type != boolean;
  return let(counts ? hidden(vector) : vector, [&](const HExpr& v) {
    const auto part = [&](int first, int count) { return hl::Shuffle::make_slice(v, first, 1, count); };
    const HExpr folded = fold_lanes(op, type, combine(part(0, lanes / 2), part(lanes / 2, lanes / 2)));
    return lanes % 2 == 0 ? folded : combine(folded, part(lanes - 1, 1));
  });
}

} // namespace halograd::backend
