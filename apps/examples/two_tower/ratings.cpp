#include "apps/examples/two_tower/ratings.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <sstream>
#include <utility>

#include <fmt/format.h>

#include "apps/data/text_table.h"

namespace ratings {
namespace {

using text_table::Row;

template <class T> T number(std::string field, std::string_view what) {
  T value{};
  const std::string written = field.substr(0, 40);
  std::ranges::replace(field, ',', '.');                     // files with semicolons have decimal commas
  if (field.ends_with(".0")) field.resize(field.size() - 2); // data frames save ids as floats
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
  if (error != std::errc() || end != field.data() + field.size() || !std::isfinite(static_cast<double>(value))) {
    throw std::invalid_argument(
        fmt::format("the {} is {:?}, not a {}number", what, written, std::is_integral_v<T> ? "64-bit whole " : ""));
  }
  return value;
}

/// "movie_id" and "Movie ID" are "movieid".
std::string plain(std::string name) {
  std::erase_if(name, [](unsigned char c) { return std::isalpha(c) == 0; });
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return name;
}

/// Visits the fields under `names`, which are at `columns` if there is no header. Missing ones are empty.
void read_columns(const std::filesystem::path& path, const Row& names, std::vector<std::size_t> columns,
                  const std::function<void(const Row&)>& visit) {
  bool is_first = true;
  text_table::read(path, text_table::Content::Numbers, [&](const Row& row) {
    if (std::exchange(is_first, false)) {
      const auto column_of = [&](const std::string& name) {
        return static_cast<std::size_t>(std::ranges::find(row, plain(name), plain) - row.begin());
      };
      if (std::ranges::any_of(names, [&](const std::string& name) { return column_of(name) < row.size(); })) {
        std::ranges::transform(names, columns.begin(), column_of);
        if (std::ranges::count(columns, row.size()) == 0) return;
        throw std::invalid_argument(fmt::format("the header needs the columns {}", fmt::join(names, ", ")));
      }
    }
    Row fields;
    for (const std::size_t column : columns) fields.push_back(column < row.size() ? row[column] : "");
    visit(fields);
  });
}

} // namespace

std::vector<Rating> read_ratings(const std::filesystem::path& path) {
  std::vector<Rating> all;
  read_columns(path, {"userId", "movieId", "rating"}, {0, 1, 2}, [&](const Row& row) {
    all.push_back({number<std::int64_t>(row[0], "userId"), number<std::int64_t>(row[1], "movieId"),
                   number<float>(row[2], "rating")});
  });
  if (all.empty()) throw std::runtime_error(path.string() + ": it has no ratings");
  return all;
}

Genres read_genres(const std::filesystem::path& path) {
  Genres genres;
  std::unordered_map<std::string, std::int64_t> numbers;
  read_columns(path, {"movieId", "genres"}, {0, 2}, [&](const Row& row) {
    std::vector<std::int64_t>& own = genres[number<std::int64_t>(row[0], "movieId")];
    std::istringstream names(row[1]);
    for (std::string name; std::getline(names, name, '|');) {
      const std::int64_t genre = numbers.emplace(name, numbers.size()).first->second;
      if (std::ranges::count(own, genre) == 0) own.push_back(genre);
      if (std::ssize(own) > most_genres)
        throw std::invalid_argument(fmt::format("a film has more than the limit of {} genres", most_genres));
    }
  });
  std::erase_if(genres, [](const auto& film) { return film.second.empty(); });
  return genres;
}

} // namespace ratings
