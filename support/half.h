#pragma once

// The 16-bit floats. This needs no library, so that the runtime can use it too.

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
  const std::uint32_t rest = value.bits & 0x7FFFU;
  const float size = rest < 0x400 ? static_cast<float>(rest) * 0x1p-24F
                                  : std::bit_cast<float>((rest << 13) + (rest < 0x7C00 ? 0x38000000 : 0x70000000));
  return (value.bits >> 15) != 0 ? -size : size;
}

/// Both round to the nearest, and ties to even.
inline BrainFloat as_brain_float(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return {static_cast<std::uint16_t>(std::isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}

inline Half as_half(float value) {
  const float size = std::abs(value);
  const auto rest = std::bit_cast<std::uint32_t>(size);
  // Beside 0.5, the last digit of an f32 is that of the smallest f16.
  const std::uint32_t bits = std::isnan(value) ? 0x7E00
                             : size >= 65520   ? 0x7C00
                             : size < 0x1p-14F ? std::bit_cast<std::uint32_t>(size + 0.5F) - 0x3F000000
                                               : (rest - 0x38000000 + 0xFFF + (rest >> 13 & 1)) >> 13;
  return {static_cast<std::uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0))};
}

} // namespace halograd
