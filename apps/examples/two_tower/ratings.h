#pragma once

// MovieLens-style files. Each may have a header, which may put its columns in any order.

#include <filesystem>
#include <unordered_map>
#include <vector>

namespace ratings {

inline constexpr std::int64_t batch = 256;
inline constexpr std::int64_t most_genres = 16;
inline constexpr std::int64_t no_genre = -1;

struct Rating {
  std::int64_t user;
  std::int64_t film;
  float stars;
};

/// From the columns userId, movieId and rating.
std::vector<Rating> read_ratings(const std::filesystem::path& path);

/// By film. Each genre has a number of its own.
using Genres = std::unordered_map<std::int64_t, std::vector<std::int64_t>>;

/// From the columns movieId, title and genres, which are joined by '|'.
Genres read_genres(const std::filesystem::path& path);

} // namespace ratings
