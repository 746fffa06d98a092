#pragma once

// The 16-bit floats that files hold. This needs no library, so that the runtime can use it too.

#include <bit>
#include <cmath>
#include <cstdint>

namespace halograd {

struct Half {
  std::uint16_t bits;
};
struct BrainFloat {
  std::uint16_t bits;
};

inline float widened(BrainFloat value) { return std::bit_cast<float>(static_cast<std::uint32_t>(value.bits) << 16); }

inline float widened(Half value) {
  const int exponent = (value.bits >> 10) & 31;
  const int fraction = value.bits & 1023;
  float size =
      std::ldexp(static_cast<float>(exponent == 0 ? fraction : fraction + 1024), (exponent == 0 ? 1 : exponent) - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return (value.bits >> 15) != 0 ? -size : size;
}

/// Both round to the nearest, and ties to even.
inline BrainFloat as_brain_float(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return {static_cast<std::uint16_t>(std::isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}

inline Half as_half(float value) {
  const float size = std::abs(value);
  int bits = std::isnan(value) ? 0x7E00 : 0x7C00;
  if (size < 65520) {
    const int exponent = size < 0x1p-14F ? -14 : std::ilogb(size);
    bits = ((exponent + 14) << 10) + static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  }
  return {static_cast<std::uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0))};
}

} // namespace halograd
