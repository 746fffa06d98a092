// The exponential function of f32 and f64, as vector code.

#include <cmath>
#include <numbers>

#include "backends/codegen/float_ir.h"

namespace halograd::backend::floats {
namespace {

bool is_f64(const HExpr& x) { return x.type().bits() == 64; }

/// factor * (exp(r) - 1 - r) / r^2 for |r| up to ln(2) / 2. It is a minimax fit for f32, and Taylor's series for f64.
HExpr exp_tail(const HExpr& r, double factor) {
  std::vector<double> coefficients = {0.499999996, 0.166665772, 0.0416668532, 0.00836316309, 0.0013901344};
  if (is_f64(r)) {
    coefficients = {0.5};
    for (int n = 3; n <= 14; ++n) coefficients.push_back(coefficients.back() / n);
  }
  for (double& c : coefficients) c *= factor;
  return polynomial(r, coefficients);
}

} // namespace

double ln2_high(const HExpr& x) { return is_f64(x) ? 0x1.62e42feep-1 : 0x1.63p-1; }
double ln2_low(const HExpr& x) { return is_f64(x) ? 0x1.a39ef35793c76p-33 : std::numbers::ln2 - ln2_high(x); }

// 2^(n - 1) * 2 exp(r). At the limits, the first factor is 0 or the product overflows, as it should.
HExpr exponential(const HExpr& argument) {
  const bool is_wide = is_f64(argument);
  const int mantissa_bits = is_wide ? 52 : 23;
  const double rounder = std::ldexp(1.5, mantissa_bits); // adding it leaves the nearest integer in the low bits
  // Halide may regroup a plain multiply-add, which would cost f64 its last digits.
  const auto plus_times = [&](const HExpr& c, const HExpr& a, double b) {
    return is_wide ? add(c, mul(a, like(a, b))) : multiply_add(a, like(a, b), c);
  };
  return let(is_wide ? clamp(argument, -708.5, 710) : clamp(argument, -87.5, 89), [&](const HExpr& x) {
    return let(plus_times(like(x, rounder), x, std::numbers::log2e), [&](const HExpr& shifted) {
      return let(sub(shifted, like(x, rounder)), [&](const HExpr& n) {
        return let(plus_times(sub(x, mul(n, like(x, ln2_high(x)))), n, -ln2_low(x)), [&](const HExpr& r) {
          const HExpr twice = multiply_add(multiply_add(exp_tail(r, 2), r, like(x, 2)), r, like(x, 2));
          return mul(twice, as_float((bits(shifted) + word(x, is_wide ? 1022 : 126)) << word(x, mantissa_bits)));
        });
      });
    });
  });
}

HExpr exponential_minus_one(const HExpr& x) {
  return choose(less(magnitude(x), like(x, 0.3466)), multiply_add(mul(x, x), exp_tail(x, 1), x),
                sub(exponential(x), like(x, 1)));
}

} // namespace halograd::backend::floats
