#include "apps/examples/shortlist/corpus.h"

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <span>

#include <fmt/core.h>

#include "apps/data/text_table.h"
#include "apps/examples/shortlist/sizes.h"

namespace translation {
namespace {

using Words = std::vector<std::string>;
using WordPair = std::array<Words, 2>;

/// Typographic spaces and quotes become their ASCII forms.
std::string with_plain_marks(std::string text) {
  static const std::map<char, Words> marks = {
      {' ', {"\u00A0", "\u202F", "\u2009"}}, {'\'', {"\u2019"}}, {'"', {"\u00AB", "\u00BB", "\u201C", "\u201D"}}};
  for (const auto& [plain, forms] : marks) {
    for (const std::string& form : forms) {
      for (std::size_t at = 0; (at = text.find(form, at)) != std::string::npos;)
        text.replace(at, form.size(), 1, plain);
    }
  }
  return text;
}

/// ASCII letters go to lower case. An apostrophe ends its word, quotes are dropped, and other marks stand alone.
Words words_of(const std::string& sentence) {
  Words words(1);
  for (const unsigned char c : with_plain_marks(sentence)) {
    const bool is_letter = c >= 128 || std::isalnum(c) != 0;
    if (!is_letter && c != '\'') words.emplace_back();
    if (c > ' ' && c != '"') words.back() += static_cast<char>(std::tolower(c));
    if (!is_letter) words.emplace_back();
  }
  std::erase(words, "");
  return words;
}

/// Columns that number the sentences, as in Tatoeba's downloads, are no part of the pair.
text_table::Row without_numbering(const text_table::Row& row) {
  text_table::Row texts = row;
  std::erase_if(texts, [](const std::string& field) {
    return !field.empty() && field.find_first_not_of("0123456789") == std::string::npos;
  });
  return texts.size() >= 2 ? texts : row;
}

halograd::WordIds most_frequent(std::span<const WordPair> pairs, int side) {
  std::unordered_map<std::string, std::int64_t> counts;
  for (const WordPair& pair : pairs) {
    for (const std::string& word : pair[side]) ++counts[word];
  }
  std::vector<std::pair<std::int64_t, std::string>> ranked;
  ranked.reserve(counts.size());
  for (const auto& [word, count] : counts) ranked.emplace_back(-count, word);
  std::ranges::sort(ranked);
  halograd::WordIds ids;
  for (std::int32_t id = boundary + 1; id < vocabulary && ids.size() < ranked.size(); ++id)
    ids.emplace(ranked[ids.size()].second, id);
  return ids;
}

Sentence numbered(const Words& words, const halograd::WordIds& ids) {
  Sentence sentence;
  for (const std::string& word : words) sentence.push_back(ids.contains(word) ? ids.at(word) : unknown);
  return sentence;
}

} // namespace

Corpus read_corpus(const std::filesystem::path& path) {
  Corpus corpus;
  std::vector<WordPair> pairs;
  text_table::read(path, text_table::Content::Sentences, [&](const text_table::Row& fields) {
    const text_table::Row row = without_numbering(fields);
    if (row.size() < 2 || row[0].empty() || row[1].empty())
      throw std::invalid_argument("it needs a sentence, a tab and the translation");
    WordPair pair = {words_of(row[0]), words_of(row[1])};
    if (std::ssize(pair[0]) <= longest && std::ssize(pair[1]) < longest)
      pairs.push_back(std::move(pair));
    else
      ++corpus.too_long;
  });
  if (pairs.size() < 10) {
    throw std::runtime_error(
        fmt::format("{}: it has {} pairs of under {} words, and needs 10", path.string(), pairs.size(), longest));
  }
  std::ranges::shuffle(pairs, std::mt19937_64(0));
  const std::size_t training = pairs.size() - std::min<std::size_t>(pairs.size() / 10, 2000);
  corpus.source_words = most_frequent(std::span(pairs).first(training), 0);
  corpus.target_words = most_frequent(std::span(pairs).first(training), 1);
  for (const auto& [source, target] : pairs) {
    (corpus.training.size() < training ? corpus.training : corpus.held_out)
        .push_back({numbered(source, corpus.source_words), numbered(target, corpus.target_words)});
  }
  return corpus;
}

} // namespace translation
