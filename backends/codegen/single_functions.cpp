// Maths functions of f32, as vector code.

#include <numbers>

#include "backends/codegen/float_ir.h"
#include "halograd/error.h"

namespace halograd::backend::floats {

using ir::Op;

HExpr polynomial(const HExpr& x, const std::vector<double>& coefficients) {
  HExpr result = like(x, coefficients.back());
  for (auto c = coefficients.rbegin() + 1; c != coefficients.rend(); ++c) result = multiply_add(result, x, like(x, *c));
  return result;
}

namespace {

// The coefficients below are minimax fits of relative error. test/backends/codegen/maths_test.cpp checks the bounds.

/// x = 2^e * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
HExpr logarithm(const HExpr& x) {
  const HExpr root_half = word(x, 0x3F3504F3U);
  const HExpr normal = let(bits(x) - root_half, [&](const HExpr& shifted) {
    const Halide::Type integer = Halide::Int(32, x.type().lanes());
    return let(Halide::cast(x.type(), Halide::reinterpret(integer, shifted) >> 23), [&](const HExpr& e) {
      return let(sub(as_float((shifted & word(x, 0x007FFFFFU)) + root_half), like(x, 1)), [&](const HExpr& f) {
        const HExpr tail = polynomial(f, {-0.499999976, 0.333333254, -0.250007788, 0.200016367, -0.166270899,
                                          0.141961321, -0.131140607, 0.127774507, -0.0777812201});
        return multiply_add(e, like(x, ln2_high(x)),
                            add(f, multiply_add(mul(f, f), tail, mul(e, like(x, ln2_low(x))))));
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

} // namespace

HExpr single_function(Op op, const HExpr& a, const HExpr& b) {
  switch (op) {
  case Op::Exp: return exponential(a);
  case Op::Expm1: return exponential_minus_one(a);
  case Op::Log: return logarithm(a);
  case Op::Log1p: return logarithm_of_one_plus(a);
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
  case Op::Mod: return call("fmodf", {a, b});
  default: throw InternalError(fmt::format("{} of f32", ir::info(op).name));
  }
}

} // namespace halograd::backend::floats
