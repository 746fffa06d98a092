#pragma once

#include <cstdint>

namespace halograd::backend {

/// Of the factors of large products. BF16 also applies to the activations that are kept for the backward pass.
enum class Precision : std::uint8_t { F32, BF16, TF32 };

inline const char* name_of(Precision precision) {
  return precision == Precision::F32 ? "f32" : precision == Precision::BF16 ? "bf16" : "tf32";
}

} // namespace halograd::backend
