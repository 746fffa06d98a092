#pragma once

// Which elements of `mma.sync`'s matrices each lane holds, from the sections "Matrix Fragments for mma.m16n8k16 with
// floating point type" and "Matrix Fragments for mma.m16n8k8" of NVIDIA's PTX manual.

namespace stand_in::ptx {

struct Element {
  int row;
  int column;

  bool operator==(const Element&) const = default;
};

/// `i` counts a lane's elements in the order of its registers, and in a register from the low bits.
inline Element element_of_a(bool is_bf16, int lane, int i) {
  if (is_bf16) return {lane / 4 + (i / 2 % 2 == 0 ? 0 : 8), lane % 4 * 2 + i % 2 + (i < 4 ? 0 : 8)};
  return {lane / 4 + (i % 2 == 0 ? 0 : 8), lane % 4 + (i < 2 ? 0 : 4)};
}

inline Element element_of_b(bool is_bf16, int lane, int i) {
  return {is_bf16 ? lane % 4 * 2 + i % 2 + (i < 2 ? 0 : 8) : lane % 4 + (i == 0 ? 0 : 4), lane / 4};
}

inline Element element_of_c(int lane, int i) { return {lane / 4 + (i < 2 ? 0 : 8), lane % 4 * 2 + i % 2}; }

} // namespace stand_in::ptx
