// Maths functions of f64. Those that networks use are vector code, and the others call the C library.

#include <cfloat>
#include <numbers>

#include "backends/codegen/float_ir.h"
#include "halograd/error.h"

namespace halograd::backend::floats {
namespace {

// ln(2) in two parts, of which the first multiplies every exponent exactly.
constexpr double ln2_first = 0x1.62e42feep-1;
constexpr double ln2_rest = 0x1.a39ef35793c76p-33;

/// factor * (exp(r) - 1 - r) / r^2 for |r| up to ln(2) / 2, by Taylor's series.
HExpr series_tail(const HExpr& r, double factor) {
  std::vector<double> coefficients;
  for (int n = 2; n <= 14; ++n) coefficients.push_back(factor /= n);
  return polynomial(r, coefficients);
}

/// 2^(n - 1) * 2 exp(r). At the limits, the first factor is 0 or the product overflows, as it should.
HExpr double_exp(const HExpr& argument) {
  constexpr double rounder = 0x1.8p52; // adding this constant leaves the nearest integer in the low bits
  return let(clamp(argument, -708.5, 710), [&](const HExpr& x) {
    return let(add(mul(x, like(x, std::numbers::log2e)), like(x, rounder)), [&](const HExpr& shifted) {
      return let(sub(shifted, like(x, rounder)), [&](const HExpr& n) {
        return let(sub(sub(x, mul(n, like(x, ln2_first))), mul(n, like(x, ln2_rest))), [&](const HExpr& r) {
          const HExpr twice = multiply_add(multiply_add(series_tail(r, 2), r, like(x, 2)), r, like(x, 2));
          return mul(twice, as_float((bits(shifted) + word(x, 1022)) << word(x, 52)));
        });
      });
    });
  });
}

HExpr double_expm1(const HExpr& x) {
  return choose(less(magnitude(x), like(x, 0.3466)), multiply_add(mul(x, x), series_tail(x, 1), x),
                sub(double_exp(x), like(x, 1)));
}

/// x = 2^e * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). Then log(1 + f) = 2 atanh(s) for s = f / (2 + f).
HExpr double_log(const HExpr& x) {
  std::vector<double> coefficients;
  for (int n = 3; n <= 23; n += 2) coefficients.push_back(2.0 / n);
  const HExpr root_half = word(x, 0x3FE6A09E667F3BCDU);
  const HExpr normal = let(bits(x) - root_half, [&](const HExpr& shifted) {
    const Halide::Type integer = Halide::Int(32, x.type().lanes());
    const HExpr upper =
        Halide::reinterpret(integer, Halide::cast(integer.with_code(Halide::Type::UInt), shifted >> 32));
    return let(Halide::cast(x.type(), upper >> 20), [&](const HExpr& e) {
      return let(sub(as_float((shifted & word(x, 0x000FFFFFFFFFFFFFU)) + root_half), like(x, 1)), [&](const HExpr& f) {
        return let(div(f, add(f, like(x, 2))), [&](const HExpr& s) {
          const HExpr tail = let(mul(s, s), [&](const HExpr& z) { return mul(z, polynomial(z, coefficients)); });
          const HExpr small = sub(mul(e, like(x, ln2_rest)), mul(s, sub(f, tail))); // since 2 s = f - s f
          return add(mul(e, like(x, ln2_first)), add(f, small));
        });
      });
    });
  });
  const HExpr is_zero = less(magnitude(x), like(x, DBL_MIN));
  return choose(is_zero, special(x, -INFINITY),
                choose(less(like(x, 0), x), choose(finite_bits(x), normal, x), special(x, NAN)));
}

/// The quotient undoes the rounding of 1 + x.
HExpr double_log1p(const HExpr& x) {
  return let(add(x, like(x, 1)), [&](const HExpr& u) {
    return choose(equal(u, like(x, 1)), x,
                  mul(double_log(u), choose(finite_bits(u), div(x, sub(u, like(x, 1))), like(x, 1))));
  });
}

HExpr double_tanh(const HExpr& x) {
  return let(clamp(add(x, x), -40, 40), [](const HExpr& twice) {
    return let(double_expm1(twice), [](const HExpr& t) { return div(t, add(t, like(t, 2))); });
  });
}

} // namespace

HExpr double_function(ir::Op op, const HExpr& a, const HExpr& b) {
  switch (op) {
  case ir::Op::Exp: return double_exp(a);
  case ir::Op::Expm1: return double_expm1(a);
  case ir::Op::Log: return double_log(a);
  case ir::Op::Log1p: return double_log1p(a);
  case ir::Op::Tanh: return double_tanh(a);
  case ir::Op::Sigmoid: return div(like(a, 1), add(like(a, 1), double_exp(negate(a))));
  case ir::Op::Erf: return call("erf", {a});
  case ir::Op::Sin: return call("sin", {a});
  case ir::Op::Cos: return call("cos", {a});
  case ir::Op::Atan2: return call("atan2", {a, b});
  case ir::Op::Pow: return call("pow", {a, b});
  case ir::Op::Mod: return call("fmod", {a, b});
  default: throw InternalError(fmt::format("{} of f64", ir::info(op).name));
  }
}

} // namespace halograd::backend::floats
