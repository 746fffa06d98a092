#pragma once

#include <cstdint>

namespace ratings {

inline constexpr std::int64_t batch = 256;
inline constexpr std::int64_t most_genres = 16;
inline constexpr std::int64_t no_genre = -1;

} // namespace ratings
