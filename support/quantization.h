#pragma once

// How narrow integers are packed, and how the int8 and int4 frozen types stand for floats. The compiler and the runtime
// both use this. A row is all of a tensor's elements at one position of axis 0.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>

#include "support/half.h"

namespace halograd {

/// Along axis 1, each run of 16 values has one place in 16 neighbouring bytes, from their lowest bits up. A vector of
/// values then takes one load and one shift.
struct Packing {
  static constexpr std::int64_t run = 16;

  int bits; ///< 1, 2, 4 or 8

  std::int64_t bytes_for(std::int64_t length) const {
    return bits == 8 ? length : (length * bits + 8 * run - 1) / (8 * run) * run;
  }
  /// For a position that is a number or a formula.
  template <class Position> Position byte_of(const Position& at) const {
    return bits == 8 ? at : at / (run * 8 / bits) * run + at % run;
  }
  template <class Position> Position shift_of(const Position& at) const { return at / run % (8 / bits) * bits; }
};

/// A value is its code times its group's scale. The group's largest magnitude gets the most negative code, so decoded
/// values encode to themselves. Codes of 8 bits are signed, and those of 4 are stored with 8 added.
class Quantization {
public:
  static constexpr std::int64_t group = 32; ///< along axis 1

  Quantization(int bits, std::span<const std::int64_t> shape) : packing{bits}, length_(shape[1]) {
    for (const std::int64_t extent : shape.subspan(2)) inner_ *= extent;
  }

  std::int64_t groups() const { return (length_ + group - 1) / group; }
  /// In one row.
  std::int64_t values() const { return length_ * inner_; }
  std::int64_t code_bytes() const { return packing.bytes_for(length_) * inner_; }
  std::int64_t scales() const { return groups() * inner_; }
  int lowest_code() const { return -(1 << (packing.bits - 1)); }
  int stored_offset() const { return packing.bits == 8 ? 0 : -lowest_code(); }

  /// The row's values must be finite.
  void encode(const float* row, std::uint8_t* codes, BrainFloat* group_scales) const {
    const auto lowest = static_cast<float>(lowest_code());
    std::fill_n(codes, code_bytes(), 0);
    for_each_group([&](std::int64_t number, std::int64_t begin, std::int64_t end, std::int64_t inner) {
      float low = 0;
      float high = 0;
      for (std::int64_t i = begin; i < end; ++i) {
        low = std::min(low, row[i * inner_ + inner]);
        high = std::max(high, row[i * inner_ + inner]);
      }
      const float exact = (-low > high ? low : high) / lowest;
      group_scales[number] = as_brain_float(std::abs(exact) < std::numeric_limits<float>::min() ? 0 : exact);
      const float scale = widened(group_scales[number]);
      for (std::int64_t i = begin; i < end; ++i) {
        const float code = scale == 0 ? 0 : std::clamp(std::rint(row[i * inner_ + inner] / scale), lowest, -lowest - 1);
        const bool is_high = packing.bits == 4 && i - begin >= Packing::run;
        const auto stored = static_cast<unsigned>(static_cast<int>(code) + stored_offset());
        codes[byte_in_group(begin, i) * inner_ + inner] |= static_cast<std::uint8_t>(is_high ? stored << 4U : stored);
      }
    });
  }

  void decode(const std::uint8_t* codes, const BrainFloat* group_scales, float* row) const {
    for_each_group([&](std::int64_t number, std::int64_t begin, std::int64_t end, std::int64_t inner) {
      for (std::int64_t i = begin; i < end; ++i) {
        const int byte = codes[byte_in_group(begin, i) * inner_ + inner];
        const int code =
            packing.bits == 8 ? (byte ^ 128) - 128 : (i - begin < Packing::run ? byte & 15 : byte >> 4) - 8;
        row[i * inner_ + inner] = static_cast<float>(code) * widened(group_scales[number]);
      }
    });
  }

  Packing packing;

private:
  /// `Packing::byte_of`, without its division.
  std::int64_t byte_in_group(std::int64_t begin, std::int64_t at) const {
    return packing.bits == 8 ? at : begin / 2 + at % Packing::run;
  }

  template <class Visit> void for_each_group(const Visit& visit) const {
    for (std::int64_t outer = 0; outer < groups(); ++outer) {
      for (std::int64_t inner = 0; inner < inner_; ++inner)
        visit(outer * inner_ + inner, outer * group, std::min((outer + 1) * group, length_), inner);
    }
  }

  std::int64_t length_;
  std::int64_t inner_ = 1;
};

} // namespace halograd
