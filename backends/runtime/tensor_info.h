#pragma once

#include <span>
#include <string>

#include "halograd/program_table.h"
#include "halograd/runtime.hpp"

namespace halograd::runtime {

std::int64_t size_of(halograd_type type);
const char* type_name(halograd_type type);
inline bool is_float(halograd_type type) { return type >= HALOGRAD_F16 && type <= HALOGRAD_F64; }
/// How many values come before the first NaN or infinity.
std::int64_t finite_run(halograd_type type, const std::byte* values, std::int64_t count);
inline std::span<const std::int64_t> shape_of(const halograd_tensor_info& info) {
  return {info.shape, static_cast<std::size_t>(info.rank)};
}
std::int64_t element_count(std::span<const std::int64_t> shape);
inline std::int64_t byte_count(const halograd_tensor_info& info) {
  return element_count(shape_of(info)) * size_of(info.type);
}
/// Such as "[64, 784]".
std::string shape_text(std::span<const std::int64_t> shape);

} // namespace halograd::runtime
