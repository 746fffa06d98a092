#include "halograd/lexicon.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include <fmt/core.h>

#include "halograd/error.h"
#include "halograd/types.h"
#include "support/files.h"
#include "support/text_file.h"

namespace halograd {
namespace {

std::vector<std::string> words_of(std::string_view line) {
  constexpr std::string_view blanks = " \t";
  std::vector<std::string> words;
  for (std::size_t begin = line.find_first_not_of(blanks); begin != std::string_view::npos;) {
    const std::size_t end = line.find_first_of(blanks, begin);
    words.emplace_back(line.substr(begin, end - begin));
    begin = line.find_first_not_of(blanks, end);
  }
  return words;
}

/// NaN unless all of `word` is a number, with a decimal point or comma.
double number_in(std::string word) {
  std::ranges::replace(word, ',', '.');
  long double number = NAN; // a probability too small for a double is 0, and no error
  const auto [end, error] = std::from_chars(&word[word.starts_with('+') ? 1 : 0], word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size() ? static_cast<double>(number) : NAN;
}

} // namespace

Lexicon::Lexicon(std::int64_t sources, std::int64_t best) : best_(best) {
  check_shape({sources, best});
  rows_.resize(sources);
}

void Lexicon::add(std::int32_t source, std::int32_t target, double probability) {
  if (source < 0 || source >= std::ssize(rows_))
    throw Error(fmt::format("source word {} is outside the lexicon's 0 to {}", source, rows_.size() - 1));
  if (std::isnan(probability)) throw Error(fmt::format("a probability for source word {} is NaN", source));
  std::vector<Entry>& row = rows_[source];
  if (const auto known = std::ranges::find(row, target, &Entry::target); known != row.end()) {
    probability = std::max(probability, known->probability);
    row.erase(known);
  }
  const auto place = std::ranges::partition_point(row, [&](const Entry& other) {
    return other.probability > probability || (other.probability == probability && other.target < target);
  });
  row.insert(place, {probability, target});
  if (row.size() > best_) row.pop_back();
}

std::size_t Lexicon::read(const std::filesystem::path& path, const WordIds& sources, const WordIds& targets) {
  Lexicon grown = *this;
  std::size_t entries = 0;
  std::size_t unknown = 0;
  for_each_line(decode_text(read_file(path)), [&](std::string_view line, std::size_t number) {
    const std::vector<std::string> words = words_of(line);
    if (words.empty()) return;
    const double probability = words.size() == 3 ? number_in(words[2]) : NAN;
    if (std::isnan(probability))
      throw Error(fmt::format("{}: line {} is not 'source target probability'", path.string(), number));
    const auto source = sources.find(words[0]);
    const auto target = targets.find(words[1]);
    ++entries;
    if (source != sources.end() && target != targets.end())
      grown.add(source->second, target->second, probability);
    else
      ++unknown;
  });
  if (entries == 0) throw Error(fmt::format("{}: it has no 'source target probability' lines", path.string()));
  if (unknown == entries) {
    throw Error(fmt::format("{}: none of its {} lines has both a known source word and a known target word",
                            path.string(), entries));
  }
  *this = std::move(grown);
  return unknown;
}

std::vector<std::int32_t> Lexicon::table(std::int32_t padding) const {
  std::vector<std::int32_t> words(rows_.size() * best_, padding);
  for (std::size_t source = 0; source < rows_.size(); ++source)
    std::ranges::transform(rows_[source], &words[source * best_], &Entry::target);
  return words;
}

} // namespace halograd
