#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace halograd {

/// The types of elements. An operator with mixed operands gives the type that comes later in this list, except that a
/// signed with an unsigned integer gives one that holds both. f16 and bf16 are for storage: every operator widens them
/// to f32, and only `cast` makes them.
enum class DType : std::uint8_t { Bool, U8, I8, I32, U32, I64, F16, BF16, F32, F64 };

/// Short names for the types, as in `step.input("label", {64}, i32)`.
inline constexpr DType boolean = DType::Bool;
inline constexpr DType u8 = DType::U8;
inline constexpr DType i8 = DType::I8;
inline constexpr DType i32 = DType::I32;
inline constexpr DType u32 = DType::U32;
inline constexpr DType i64 = DType::I64;
inline constexpr DType f16 = DType::F16;
inline constexpr DType bf16 = DType::BF16;
inline constexpr DType f32 = DType::F32;
inline constexpr DType f64 = DType::F64;

/// A type's name such as "f32", the type of such a name, and the bytes that one element takes.
std::string_view to_string(DType type);
DType parse_dtype(std::string_view name);
constexpr std::int64_t size_of(DType type) {
  return type <= i8 ? 1 : type == f16 || type == bf16 ? 2 : type == i64 || type == f64 ? 8 : 4;
}

/// Whether the type is one of the four floats.
constexpr bool is_float(DType type) { return type >= f16; }
/// The type in which operators take such elements: f32 for a 16-bit float, and otherwise the type itself.
constexpr DType computed_type(DType type) { return size_of(type) == 2 ? f32 : type; }
/// The type of a maths function's result: f64 for f64, and otherwise f32.
constexpr DType real_type(DType type) { return type == f64 ? f64 : f32; }

/// How frozen weights are stored. `Int8` and `Int4` have a scale for each 32 elements.
enum class FrozenType : std::uint8_t { F32, BF16, F16, Int8, Int4 };

/// A frozen type's name such as "int4", and the frozen type of such a name.
std::string_view to_string(FrozenType type);
FrozenType parse_frozen_type(std::string_view name);

namespace ir {
struct Node;
using NodePtr = std::shared_ptr<const Node>;
} // namespace ir

/// The limits on one axis, on a tensor's elements and on its number of axes. Indices are i32, which bounds an axis.
inline constexpr std::int64_t max_extent = INT32_MAX;
inline constexpr std::int64_t max_elements = std::int64_t{1} << 40;
inline constexpr std::size_t max_rank = 12;

/// The length of an axis. A fixed axis always has `capacity()` elements. A counted axis, such as the batch, has a
/// length that is known only at run time and is at most `capacity()`. Pass a `Dim` on, rather than its capacity, so
/// that the result keeps the run-time length.
class Dim {
public:
  /// An integer converts to a fixed axis, so `{64, 784}` is a `Shape`.
  template <std::integral T> Dim(T extent) : capacity_(static_cast<std::int64_t>(extent)) {}

  /// Internal: `count` is an i32 scalar from 0 to `capacity / scale`. Users call `counted` in tensor.h instead.
  static Dim with_count(ir::NodePtr count, std::int64_t capacity, std::int64_t scale = 1);

  /// The most elements that the axis can have, and whether it can have fewer at run time.
  std::int64_t capacity() const { return capacity_; }
  bool is_counted() const { return count_ != nullptr; }
  /// Internal: a counted axis has `count * scale` live elements.
  const ir::NodePtr& count() const { return count_; }
  std::int64_t scale() const { return scale_; }

  /// This axis merged with a fixed inner one of length `factor`, as in a reshape.
  Dim times(std::int64_t factor) const;
  /// `over` is the outer part of this axis once a fixed inner one is split off. It needs `divisible_by(factor)`.
  bool divisible_by(std::int64_t factor) const { return (count_ ? scale_ : capacity_) % factor == 0; }
  Dim over(std::int64_t factor) const;

  bool operator==(const Dim&) const = default;

private:
  std::int64_t capacity_;
  ir::NodePtr count_;
  std::int64_t scale_ = 1;
};

/// Arithmetic on axes, which follows their run-time lengths: `time - 1` is one shorter than `time` in every call. A
/// division rounds down. A call fails if a tensor's axis comes out shorter than 1.
Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
/// Internal: the division, and the forms that take a C++ integer on one side.
Dim floor_divide(const Dim& dim, std::int64_t divisor);
template <std::integral T> Dim operator/(const Dim& a, T b) { return floor_divide(a, static_cast<std::int64_t>(b)); }
template <std::integral T> Dim operator+(const Dim& a, T b) { return a + Dim(b); }
template <std::integral T> Dim operator+(T a, const Dim& b) { return Dim(a) + b; }
template <std::integral T> Dim operator-(const Dim& a, T b) { return a - Dim(b); }
template <std::integral T> Dim operator-(T a, const Dim& b) { return Dim(a) - b; }
template <std::integral T> Dim operator*(const Dim& a, T b) { return a * Dim(b); }
template <std::integral T> Dim operator*(T a, const Dim& b) { return Dim(a) * b; }

/// The axes of a tensor, outermost first. `{}` is the shape of a scalar.
using Shape = std::vector<Dim>;

/// The shape as text, such as "[64, 784]".
std::string to_string(const Shape& shape);
/// The capacity of each axis.
std::vector<std::int64_t> capacities(const Shape& shape);
/// The product of the capacities, saturating at INT64_MAX.
std::int64_t element_count(const Shape& shape);
/// Fails unless every extent is positive and the shape is within the limits above.
void check_shape(const Shape& shape);

} // namespace halograd
