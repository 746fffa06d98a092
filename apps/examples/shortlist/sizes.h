#pragma once

#include <cstdint>

namespace translation {

inline constexpr std::int64_t batch = 16;
inline constexpr std::int64_t longest = 16; ///< tokens of a sentence, with the one that ends a translation
inline constexpr std::int64_t vocabulary = 16'384;
inline constexpr std::int64_t translations_per_word = 10;

// Words are numbered by frequency after these.
inline constexpr std::int32_t padding = 0;
inline constexpr std::int32_t unknown = 1;
inline constexpr std::int32_t boundary = 2;

} // namespace translation
