#include "backends/runtime/checkpoint/conversion.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <utility>

#include "backends/runtime/checkpoint/json.h"
#include "support/half.h"

namespace halograd::runtime {
namespace {

/// Calls `f` with a value of the C++ type for `dtype`, if there is one.
template <class F> void with_dtype(std::string_view dtype, const F& f) {
  const auto is = [&](std::string_view name, auto value) { return dtype == name && (f(value), true); };
  static_cast<void>(is("F32", float{}) || is("F64", double{}) || is("F16", Half{}) || is("BF16", BrainFloat{}) ||
                    is("BOOL", std::uint8_t{}) || is("U8", std::uint8_t{}) || is("I8", std::int8_t{}) ||
                    is("U16", std::uint16_t{}) || is("I16", std::int16_t{}) || is("U32", std::uint32_t{}) ||
                    is("I32", std::int32_t{}) || is("U64", std::uint64_t{}) || is("I64", std::int64_t{}));
}

template <class From> auto element_at(const std::byte* at) {
  From element;
  std::memcpy(&element, at, sizeof element);
  if constexpr (std::is_arithmetic_v<From>)
    return element;
  else
    return widened(element);
}

template <class To, class From> bool fits(From value, To highest) {
  if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) {
    return std::in_range<To>(+value) && std::cmp_less_equal(+value, highest);
  } else if constexpr (std::is_integral_v<To>) {
    const long double exact = value;
    return exact >= std::numeric_limits<To>::lowest() && exact <= highest && value == std::trunc(value);
  } else if constexpr (std::is_same_v<From, double> && std::is_same_v<To, float>) {
    return !std::isfinite(value) || std::abs(value) <= highest;
  }
  return true;
}

template <class To, class From>
std::int64_t convert_all(const std::byte* from, std::int64_t count, std::byte* to,
                         To highest = std::numeric_limits<To>::max()) {
  for (std::int64_t i = 0; i < count; ++i) {
    const auto value = element_at<From>(from + i * sizeof(From));
    if (!fits(value, highest)) return i;
    const auto converted = static_cast<To>(+value);
    std::memcpy(to + i * sizeof converted, &converted, sizeof converted);
  }
  return count;
}

/// A finite value does not fit if it would become infinite.
template <class From, class To>
std::int64_t narrow_all(const std::byte* from, std::int64_t count, std::byte* to, To (*narrowed)(float)) {
  for (std::int64_t i = 0; i < count; ++i) {
    const auto value = element_at<From>(from + i * sizeof(From));
    if (!fits(value, std::numeric_limits<float>::max())) return i;
    const To converted = narrowed(static_cast<float>(value));
    if (std::isfinite(value) && !std::isfinite(widened(converted))) return i;
    std::memcpy(to + i * sizeof converted, &converted, sizeof converted);
  }
  return count;
}

template <class From>
std::int64_t convert_from(const std::byte* from, std::int64_t count, halograd_type type, std::byte* to) {
  switch (type) {
  case HALOGRAD_BOOL: return convert_all<std::uint8_t, From>(from, count, to, 1);
  case HALOGRAD_U8: return convert_all<std::uint8_t, From>(from, count, to);
  case HALOGRAD_I8: return convert_all<std::int8_t, From>(from, count, to);
  case HALOGRAD_I32: return convert_all<std::int32_t, From>(from, count, to);
  case HALOGRAD_U32: return convert_all<std::uint32_t, From>(from, count, to);
  case HALOGRAD_I64: return convert_all<std::int64_t, From>(from, count, to);
  case HALOGRAD_F16: return narrow_all<From>(from, count, to, as_half);
  case HALOGRAD_BF16: return narrow_all<From>(from, count, to, as_brain_float);
  case HALOGRAD_F64: return convert_all<double, From>(from, count, to);
  default: return convert_all<float, From>(from, count, to);
  }
}

} // namespace

const char* dtype_of(halograd_type type) {
  return std::array{"BOOL", "U8", "I8", "I32", "U32", "I64", "F16", "BF16", "F32", "F64"}.at(type);
}

std::int64_t dtype_size(std::string_view dtype) {
  std::int64_t size = 0;
  with_dtype(dtype, [&](auto element) { size = sizeof element; });
  return size;
}

std::int64_t convert(std::string_view dtype, const std::byte* from, std::int64_t count, halograd_type type,
                     std::byte* to) {
  if (dtype == dtype_of(type)) return std::copy_n(from, count * size_of(type), to), count;
  std::int64_t done = 0;
  with_dtype(dtype, [&]<class From>(From) { done = convert_from<From>(from, count, type, to); });
  return done;
}

std::string element_text(std::string_view dtype, const std::byte* element) {
  std::string text;
  with_dtype(dtype, [&]<class From>(From) {
    const auto value = element_at<From>(element);
    text = std::isfinite(value) ? json_text(value) : std::to_string(value);
  });
  return text;
}

} // namespace halograd::runtime
