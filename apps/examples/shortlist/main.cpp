// Trains a small translation model on sentence pairs, with vocabulary reduction and without.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>

#include <fmt/core.h>

#include "apps/examples/common/command_line.h"
#include "apps/examples/shortlist/corpus.h"
#include "apps/examples/shortlist/sizes.h"
#include "full_softmax.h"
#include "reduced_softmax.h"

namespace {

using namespace translation;

struct Batch {
  void add(const Pair& pair) {
    const std::size_t end = source.size() + longest;
    source.insert(source.end(), pair.source.begin(), pair.source.end());
    previous.push_back(boundary);
    previous.insert(previous.end(), pair.target.begin(), pair.target.end());
    next.insert(next.end(), pair.target.begin(), pair.target.end());
    next.push_back(boundary);
    for (Sentence* tokens : {&source, &previous, &next}) tokens->resize(end, padding);
    words += static_cast<double>(pair.target.size() + 1);
  }

  Sentence source;
  Sentence previous;
  Sentence next;
  double words = 0; ///< to predict
};

template <class Model> double perplexity(Model& model, const std::vector<Pair>& pairs) {
  double loss = 0;
  double words = 0;
  for (std::size_t first = 0; first < pairs.size(); first += batch) {
    Batch some;
    for (std::size_t i = first; i < std::min<std::size_t>(first + batch, pairs.size()); ++i) some.add(pairs[i]);
    loss += some.words * model.evaluate(some.source, some.previous, some.next).loss;
    words += some.words;
  }
  return std::exp(loss / words);
}

/// A reduced softmax never lowers a word that is no candidate, so every word starts at its own frequency.
std::vector<float> log_frequencies(const std::vector<Pair>& pairs) {
  std::vector<double> counts(vocabulary, 0.1);
  for (const Pair& pair : pairs) {
    for (const std::int32_t word : pair.target) ++counts[word];
    ++counts[boundary];
  }
  std::vector<float> logarithms(vocabulary);
  std::ranges::transform(counts, logarithms.begin(),
                         [&](double count) { return static_cast<float>(std::log(count / counts[boundary])); });
  return logarithms;
}

/// Returns the words a second.
template <class Model>
double train(const char* name, const Corpus& corpus, const halograd::Lexicon& lexicon, long steps) {
  Model model;
  model.template set<std::int32_t>("lexicon", lexicon.table(padding));
  model.set("out.bias", log_frequencies(corpus.training));
  std::mt19937_64 random(1);
  double words = 0;
  const auto start = std::chrono::steady_clock::now();
  for (long step = 0; step < steps; ++step) {
    Batch some;
    for (int i = 0; i < batch; ++i) some.add(corpus.training[random() % corpus.training.size()]);
    model.step(some.source, some.previous, some.next);
    words += some.words;
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  fmt::print("{:<7} softmax: full-vocabulary perplexity {:.1f} after {} steps; {:.0f} words a second\n", name,
             perplexity(model, corpus.held_out), steps, words / elapsed.count());
  std::fflush(stdout);
  return words / elapsed.count();
}

void run(const char* path, long steps, const char* lexicon_path) {
  const Corpus corpus = read_corpus(path);
  fmt::print("{} pairs to train on, {} held out, {} left out as too long\n", corpus.training.size(),
             corpus.held_out.size(), corpus.too_long);
  halograd::Lexicon lexicon(vocabulary, translations_per_word);
  if (lexicon_path == nullptr)
    align(corpus.training, lexicon);
  else if (const std::size_t unused = lexicon.read(lexicon_path, corpus.source_words, corpus.target_words))
    fmt::print("{} lines of the lexicon have a word that the model does not know\n", unused);
  const double reduced = train<ReducedSoftmax>("reduced", corpus, lexicon, steps);
  fmt::print("reduction is {:.1f} times as fast\n", reduced / train<FullSoftmax>("full", corpus, lexicon, steps));
}

} // namespace

int main(int argc, char** argv) {
  const char* const text = "PAIRS [STEPS [LEXICON]]\nEach line of PAIRS has a sentence, a tab and its translation. "
                           "Without a LEXICON of 'source target probability' lines, one is built from the pairs.";
  return example::run(argc, argv, {.text = text, .default_count = 2000, .most_arguments = 3},
                      [&](long steps) { run(argv[1], steps, argc > 3 ? argv[3] : nullptr); });
}
