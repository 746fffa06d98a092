#pragma once

// A step file is one line of text, then JSON, then the bytes of constants. The line holds the magic word, the
// version, the lengths of the other two parts and a digest of them.

#include <array>
#include <string_view>

namespace halograd::detail {

inline constexpr std::string_view step_magic = "halograd-step";
inline constexpr int step_version = 3;

inline constexpr std::array<std::string_view, 7> node_kind_names = {"input",   "batch_count", "training", "variable",
                                                                    "compute", "scatter",     "unique"};

} // namespace halograd::detail
