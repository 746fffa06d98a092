#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

#include "test/backends/gpu/stand_in/ptx.h"

namespace stand_in::ptx {
namespace {

__extension__ using Wide = __int128;
using Word = std::uint64_t;

Wide integer(Word value, Type type) {
  const Word bits = extended(value, type);
  return type.kind == 's' ? Wide{static_cast<std::int64_t>(bits)} : Wide{bits};
}

template <class Float> Float flushed(const Instruction& i, Float x) {
  return i.has(ftz) && std::abs(x) < std::numeric_limits<Float>::min() ? std::copysign(Float{0}, x) : x;
}
template <class Float> using BitsOf = std::conditional_t<sizeof(Float) == 4, std::uint32_t, Word>;
template <class Float> Float real(const Instruction& i, Word value) {
  return flushed(i, std::bit_cast<Float>(static_cast<BitsOf<Float>>(value)));
}
template <class Float> Word bits_of(const Instruction& i, Float x) {
  if (i.has(saturates)) x = std::isnan(x) ? 0 : std::clamp<Float>(x, 0, 1);
  return std::bit_cast<BitsOf<Float>>(flushed(i, x));
}
template <class Number> Word rounded_bits(const Instruction& i, Number x) {
  return i.type.bits == 64 ? bits_of(i, static_cast<double>(x)) : bits_of(i, static_cast<float>(x));
}

template <class T> Word compare(const Instruction& i, T a, T b) {
  return i.has(a < b ? if_less : a > b ? if_greater : a == b ? if_equal : if_unordered) ? 1 : 0;
}

Word convert(const Instruction& i, Word value) {
  if (i.from.kind != 'f')
    return i.type.kind == 'f' ? rounded_bits(i, integer(value, i.from)) : extended(extended(value, i.from), i.type);
  double x = i.from.bits == 64 ? real<double>(i, value) : real<float>(i, value);
  x = i.has(to_nearest) ? std::nearbyint(x)
      : i.has(to_zero)  ? std::trunc(x)
      : i.has(down)     ? std::floor(x)
      : i.has(up)       ? std::ceil(x)
                        : x;
  if (i.type.kind == 'f') return rounded_bits(i, x);
  const Wide end = Wide{1} << (i.type.kind == 's' ? i.type.bits - 1 : i.type.bits);
  const Wide whole = std::isnan(x) ? 0 : static_cast<Wide>(std::clamp(x, -0x1p100, 0x1p100));
  return static_cast<Word>(std::clamp(whole, i.type.kind == 's' ? -end : 0, end - 1));
}

template <class Float> Float real_result(const Instruction& i, Float a, Float b, Float c) {
  switch (i.op) {
  case Op::Add: return a + b;
  case Op::Sub: return a - b;
  case Op::Mul: return a * b;
  case Op::Mad: return std::fma(a, b, c);
  case Op::Div: return a / b;
  case Op::Abs: return std::abs(a);
  case Op::Neg: return -a;
  case Op::Min: return std::fmin(a, b);
  case Op::Max: return std::fmax(a, b);
  case Op::Sqrt: return std::sqrt(a);
  case Op::Rsqrt: return 1 / std::sqrt(a);
  case Op::Rcp: return 1 / a;
  case Op::Ex2: return std::exp2(a);
  case Op::Lg2: return std::log2(a);
  case Op::Copysign: return std::copysign(b, a);
  default: throw std::runtime_error("an instruction for integers has floats");
  }
}

template <class Float> Word on_floats(const Instruction& i, std::span<const Word, 4> x) {
  if (i.op == Op::Setp) return compare(i, real<Float>(i, x[0]), real<Float>(i, x[1]));
  return bits_of(i, real_result(i, real<Float>(i, x[0]), real<Float>(i, x[1]), real<Float>(i, x[2])));
}

/// To the nearest, and from a tie away from zero.
Word as_tf32(Word value) {
  const auto bits = static_cast<std::uint32_t>(value);
  return std::isnan(std::bit_cast<float>(bits)) ? 0x7FFFE000 : (bits + 0x1000) & 0xFFFFE000;
}

/// To the nearest, and from a tie to the even one.
Word as_bf16(Word value) {
  const auto bits = static_cast<std::uint32_t>(value);
  return std::isnan(std::bit_cast<float>(bits)) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

Word low_bits(Word count) { return count >= 64 ? ~Word{0} : (Word{1} << count) - 1; }

Word permute(Word bytes, Word selectors) {
  Word result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const Word byte = bytes >> (8 * (selectors & 7)) & 0xFF;
    result |= ((selectors & 8) == 0 ? byte : byte >= 0x80 ? 0xFF : 0) << (8 * i);
  }
  return result;
}

Word integer_result(const Instruction& i, std::span<const Word, 4> x, bool& carry) {
  const int bits = i.type.bits;
  const Wide a = integer(x[0], i.type);
  const Wide b = integer(x[1], i.type);
  const Word pair = x[1] << 32 | (x[0] & low_bits(32));
  const auto product = [&] {
    __extension__ using Unsigned = unsigned __int128;
    return static_cast<Word>(static_cast<Unsigned>(a) * static_cast<Unsigned>(b) >> (i.has(hi) ? bits : 0));
  };
  const auto shift = static_cast<int>(std::min<Word>(x[1] & low_bits(32), bits));
  switch (i.op) {
  case Op::Add: return x[0] + x[1];
  case Op::Sub: return x[0] - x[1];
  case Op::Mul: return product();
  case Op::Mad: {
    if (i.has(wide)) return product() + x[2];
    const Wide sum = Wide{product() & low_bits(bits)} + (x[2] & low_bits(bits)) + (i.has(carries_in) && carry ? 1 : 0);
    if (i.has(carries_out)) carry = sum >> bits != 0;
    return static_cast<Word>(sum);
  }
  case Op::Div: return b == 0 ? ~Word{0} : static_cast<Word>(a / b);
  case Op::Rem: return b == 0 ? ~Word{0} : static_cast<Word>(a % b);
  case Op::Abs: return static_cast<Word>(a < 0 ? -a : a);
  case Op::Neg: return -x[0];
  case Op::Min: return static_cast<Word>(std::min(a, b));
  case Op::Max: return static_cast<Word>(std::max(a, b));
  case Op::And: return x[0] & x[1];
  case Op::Or: return x[0] | x[1];
  case Op::Xor: return x[0] ^ x[1];
  case Op::Not: return ~x[0];
  case Op::Shl: return shift == 64 ? 0 : x[0] << shift;
  case Op::Shr: return static_cast<Word>(a >> shift);
  case Op::Shf: return i.has(left) ? pair << (x[2] & 31) >> 32 : pair >> (x[2] & 31);
  case Op::Bfe:
    return (x[2] & 0xFF) == 0 ? 0
                              : extended(static_cast<Word>(a >> shift), {i.type.kind, std::min<int>(x[2] & 0xFF, 64)});
  case Op::Bfi: {
    const Word mask = low_bits(x[3] & 0xFF) << (x[2] & 63);
    return (x[1] & ~mask) | (x[0] << (x[2] & 63) & mask);
  }
  case Op::Prmt: return permute(pair, x[2]);
  case Op::Popc: return std::popcount(static_cast<Word>(a));
  case Op::Clz: return bits - std::bit_width(static_cast<Word>(a));
  case Op::Setp: return compare(i, a, b);
  default: throw std::runtime_error("an instruction for floats has integers");
  }
}

} // namespace

Word extended(Word value, Type type) {
  const int unused = 64 - type.bits;
  return type.kind == 's' ? static_cast<Word>(static_cast<std::int64_t>(value << unused) >> unused)
                          : value << unused >> unused;
}

// A register's bits beyond its type are whatever they come to be, since every reader drops them.
Word evaluate(const Instruction& i, std::span<const Word, 4> x, bool& carry) {
  if (i.op == Op::Mov) return x[0];
  if (i.op == Op::Selp) return (x[2] & 1) != 0 ? x[0] : x[1];
  if (i.op == Op::Cvt) return convert(i, x[0]);
  if (i.op == Op::ToTf32) return as_tf32(x[0]);
  if (i.op == Op::ToBf16Pair) return as_bf16(x[0]) << 16 | as_bf16(x[1]);
  if (i.type.kind != 'f') return integer_result(i, x, carry);
  return i.type.bits == 64 ? on_floats<double>(i, x) : on_floats<float>(i, x);
}

} // namespace stand_in::ptx
