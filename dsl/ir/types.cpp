#include "halograd/types.h"

#include <array>

#include "dsl/ir/support.h"

namespace halograd {
namespace {
constexpr auto type_names =
    std::to_array<std::string_view>({"bool", "u8", "i8", "i32", "u32", "i64", "f16", "bf16", "f32", "f64"});
constexpr auto frozen_type_names = std::to_array<std::string_view>({"f32", "bf16", "f16", "int8", "int4"});
} // namespace

std::string_view to_string(FrozenType type) { return frozen_type_names.at(static_cast<std::size_t>(type)); }

FrozenType parse_frozen_type(std::string_view name) {
  return ir::parse_enum<FrozenType>(frozen_type_names, name, "frozen type");
}

std::string_view to_string(DType type) { return type_names.at(static_cast<std::size_t>(type)); }

DType parse_dtype(std::string_view name) { return ir::parse_enum<DType>(type_names, name, "element type"); }

Dim Dim::with_count(ir::NodePtr count, std::int64_t capacity, std::int64_t scale) {
  Dim dim(capacity);
  dim.count_ = std::move(count);
  dim.scale_ = dim.count_ ? scale : 1;
  return dim;
}

Dim Dim::times(std::int64_t factor) const { return with_count(count_, capacity_ * factor, scale_ * factor); }

Dim Dim::over(std::int64_t factor) const { return with_count(count_, capacity_ / factor, scale_ / factor); }

std::vector<std::int64_t> capacities(const Shape& shape) {
  std::vector<std::int64_t> result;
  for (const Dim& dim : shape) result.push_back(dim.capacity());
  return result;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(capacities(shape), ", ")); }

std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const Dim& dim : shape) {
    if (__builtin_mul_overflow(count, dim.capacity(), &count)) return INT64_MAX;
  }
  return count;
}

void check_shape(const Shape& shape) {
  if (shape.size() > max_rank) fail(fmt::format("{} axes are more than the limit of {}", shape.size(), max_rank));
  for (const Dim& dim : shape) {
    if (dim.capacity() < 1 || dim.capacity() > max_extent)
      fail(fmt::format("shape {} has an extent outside 1 to {}", to_string(shape), max_extent));
  }
  if (element_count(shape) > max_elements)
    fail(fmt::format("shape {} has more than the limit of 2^40 elements", to_string(shape)));
}

} // namespace halograd
