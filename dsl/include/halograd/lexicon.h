#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <unordered_map>
#include <vector>

namespace halograd {

/// The id of each word of a vocabulary.
using WordIds = std::unordered_map<std::string, std::int32_t>;

/// The likeliest target words of each source word, for `nn::shortlist`. Failures throw an Error.
class Lexicon {
public:
  /// Keeps the `best` likeliest targets for each of `sources` source words.
  Lexicon(std::int64_t sources, std::int64_t best);

  /// Only the order of the probabilities matters, so logarithms will do. A pair given twice keeps the higher one,
  /// and of two equal ones the lower target wins.
  void add(std::int32_t source, std::int32_t target, double probability);
  /// Adds a text file's `source target probability` lines, and returns how many had a word that its
  /// vocabulary lacks and were passed over. If a line cannot be read, the error names it and nothing is added.
  std::size_t read(const std::filesystem::path& path, const WordIds& sources, const WordIds& targets);

  /// Row-major [sources, best], likeliest first, with short rows filled up by `padding`.
  std::vector<std::int32_t> table(std::int32_t padding = 0) const;

private:
  struct Entry {
    double probability;
    std::int32_t target;
  };

  std::vector<std::vector<Entry>> rows_;
  std::size_t best_;
};

} // namespace halograd
