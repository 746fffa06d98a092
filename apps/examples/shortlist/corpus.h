#pragma once

#include "halograd/lexicon.h"

namespace translation {

using Sentence = std::vector<std::int32_t>;

struct Pair {
  Sentence source;
  Sentence target;
};

struct Corpus {
  std::vector<Pair> training;
  std::vector<Pair> held_out;
  std::size_t too_long = 0;       ///< pairs that are in neither
  halograd::WordIds source_words; ///< the most frequent ones of the training pairs
  halograd::WordIds target_words;
};

/// From a sentence and its translation in the first two fields of each row. A tenth of the pairs, and at most 2,000,
/// are held out.
Corpus read_corpus(const std::filesystem::path& path);

/// Adds the probability that each source word gives each target word, by IBM's Model 1.
void align(const std::vector<Pair>& pairs, halograd::Lexicon& lexicon);

} // namespace translation
