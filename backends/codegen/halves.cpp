// The 16-bit floats: conversions, and products of bf16 pairs.

#include "backends/codegen/float_ir.h"

namespace halograd::backend {
namespace {

HExpr to_unsigned(int width, const HExpr& x) { return Halide::cast(Halide::UInt(width, x.type().lanes()), x); }

} // namespace

HExpr floats::widened(const HExpr& half) {
  return let(to_unsigned(32, bits(half)), [&](const HExpr& all) {
    if (half.type().is_uint()) return as_float(all << 16);
    return let(all & word(all, 0x7FFF), [&](const HExpr& rest) {
      const HExpr whole = Halide::reinterpret(rest.type().with_code(Halide::Type::Int), rest);
      const HExpr tiny =
          mul(Halide::cast(Halide::Float(32, all.type().lanes()), whole), as_float(word(all, 0x33800000)));
      const HExpr bias = choose(rest < word(all, 0x7C00), word(all, 0x38000000), word(all, 0x70000000));
      return as_float(choose(rest < word(all, 0x400), bits(tiny), (rest << 13) + bias) | (all ^ rest) << 16);
    });
  });
}

HExpr floats::narrowed(const HExpr& x, DType type) {
  const HExpr result = let(hidden(bits(x)), [&](const HExpr& all) {
    return let(all & word(x, 0x7FFFFFFF), [&](const HExpr& rest) {
      const HExpr is_nan = word(x, 0x7F800000) < rest;
      if (type == bf16)
        return choose(is_nan, word(x, 0x7FC0), (all + word(x, 0x7FFF) + (all >> 16 & word(x, 1))) >> 16);
      const HExpr tiny = bits(add(as_float(rest), like(x, 0.5))) - word(x, 0x3F000000);
      const HExpr normal = (rest - word(x, 0x38000000 - 0xFFF) + (rest >> 13 & word(x, 1))) >> 13;
      const HExpr special = choose(is_nan, word(x, 0x7E00), word(x, 0x7C00));
      return choose(rest < word(x, 0x477FF000), choose(rest < word(x, 0x38800000), tiny, normal), special) |
             (all ^ rest) >> 16;
    });
  });
  return Halide::reinterpret(halide_type(type, x.type().lanes()), to_unsigned(16, result));
}

HExpr pair_of(const HExpr& low, const HExpr& high) {
  return to_unsigned(32, floats::narrowed(low, bf16)) | to_unsigned(32, floats::narrowed(high, bf16)) << 16;
}

HExpr add_dot_of_pairs(const HExpr& a, const HExpr& b, const HExpr& c, bool no_nan) {
  using floats::word;
  const int lanes = a.type().lanes();
  const auto unless_zero = [&](int shift) {
    return floats::choose((a & word(a, 0x7F80U << shift)) == word(a, 0), word(a, 0), word(a, 0xFFFFU << shift));
  };
  const HExpr other = no_nan ? b & (unless_zero(0) | unless_zero(16)) : b;
  if (lanes % 4 != 0) {
    const auto low = [](const HExpr& pairs) { return floats::as_float(pairs << 16); };
    const auto high = [](const HExpr& pairs) { return floats::as_float(pairs & word(pairs, 0xFFFF0000U)); };
    return multiply_add(low(a), low(other), multiply_add(high(a), high(other), c));
  }
  // This is the form that Halide makes one instruction of, where the processor has it.
  const auto halves = [&](const HExpr& pairs) {
    return hl::Cast::make(Halide::Float(32, 2 * lanes), hl::Reinterpret::make(Halide::BFloat(16, 2 * lanes), pairs));
  };
  const HExpr products = hl::Mul::make(halves(a), halves(other));
  return hl::Add::make(c, hl::VectorReduce::make(hl::VectorReduce::Add, products, lanes));
}

} // namespace halograd::backend
