#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include <fmt/format.h>

#include "halograd/error.h"

namespace halograd::ir {

/// The enumerator whose name is `name`, given all names in order.
template <class Enum>
Enum parse_enum(std::span<const std::string_view> names, std::string_view name, const char* what) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) fail(fmt::format("unknown {} '{}'", what, name));
  return static_cast<Enum>(found - names.begin());
}

} // namespace halograd::ir
