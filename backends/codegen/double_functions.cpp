// Maths functions of f64. Those that networks use are vector code, and the others call the C library.

#include <cfloat>
#include <numbers>

#include "backends/codegen/float_ir.h"
#include "halograd/error.h"

namespace halograd::backend::floats {
namespace {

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
          const HExpr small = sub(mul(e, like(x, ln2_low(x))), mul(s, sub(f, tail))); // since 2 s = f - s f
          return add(mul(e, like(x, ln2_high(x))), add(f, small));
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
    return let(exponential_minus_one(twice), [](const HExpr& t) { return div(t, add(t, like(t, 2))); });
  });
}

} // namespace

HExpr double_function(ir::Op op, const HExpr& a, const HExpr& b) {
  switch (op) {
  case ir::Op::Exp: return exponential(a);
  case ir::Op::Expm1: return exponential_minus_one(a);
  case ir::Op::Log: return double_log(a);
  case ir::Op::Log1p: return double_log1p(a);
  case ir::Op::Tanh: return double_tanh(a);
  case ir::Op::Sigmoid: return div(like(a, 1), add(like(a, 1), exponential(negate(a))));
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
