#include "backends/runtime/tensor_info.h"

#include <array>
#include <cstring>

namespace halograd::runtime {

std::int64_t size_of(halograd_type type) {
  if (type <= HALOGRAD_I8) return 1;
  if (type == HALOGRAD_F16 || type == HALOGRAD_BF16) return 2;
  return type == HALOGRAD_I64 || type == HALOGRAD_F64 ? 8 : 4;
}

std::int64_t finite_run(halograd_type type, const std::byte* values, std::int64_t count) {
  // A float's exponent lies in its last two bytes, and is all ones unless it is finite.
  const int exponent = type == HALOGRAD_F16 ? 0x7C00 : type == HALOGRAD_F64 ? 0x7FF0 : 0x7F80;
  const std::int64_t size = size_of(type);
  for (std::int64_t i = 0; i < count && is_float(type); ++i) {
    std::uint16_t top = 0;
    std::memcpy(&top, values + (i + 1) * size - sizeof top, sizeof top);
    if ((top & exponent) == exponent) return i;
  }
  return count;
}

const char* type_name(halograd_type type) {
  constexpr std::array names = {"bool", "u8", "i8", "i32", "u32", "i64", "f16", "bf16", "f32", "f64"};
  return static_cast<std::size_t>(type) < names.size() ? names.at(type) : "an unknown type";
}

std::int64_t element_count(std::span<const std::int64_t> shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

std::string shape_text(std::span<const std::int64_t> shape) {
  std::string text;
  for (const std::int64_t extent : shape) text.append(text.empty() ? "" : ", ").append(std::to_string(extent));
  return "[" + text + "]";
}

} // namespace halograd::runtime
