#include "backends/runtime/tensor_info.h"

#include <array>

namespace halograd::runtime {

std::int64_t size_of(halograd_type type) {
  if (type == HALOGRAD_BOOL || type == HALOGRAD_U8) return 1;
  return type == HALOGRAD_I64 ? 8 : 4;
}

const char* type_name(halograd_type type) {
  constexpr std::array names = {"bool", "u8", "i32", "u32", "i64", "f32"};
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
