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

} // namespace halograd
