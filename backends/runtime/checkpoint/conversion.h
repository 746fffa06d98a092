#pragma once

// Converts a file's elements, whose types have safetensors' names, to the types of a step.

#include <string>
#include <string_view>

#include "backends/runtime/tensor_info.h"

namespace halograd::runtime {

const char* dtype_of(halograd_type type);
/// The size of an element, or 0 for a type that cannot be converted.
std::int64_t dtype_size(std::string_view dtype);

/// Converts elements until one does not fit, and returns how many did. Neither address need be aligned.
std::int64_t convert(std::string_view dtype, const std::byte* from, std::int64_t count, halograd_type type,
                     std::byte* to);
std::string element_text(std::string_view dtype, const std::byte* element);

} // namespace halograd::runtime
