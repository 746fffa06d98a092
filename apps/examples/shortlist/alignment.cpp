#include <span>

#include "apps/examples/shortlist/corpus.h"
#include "apps/examples/shortlist/sizes.h"

namespace translation {
namespace {

constexpr int rounds = 4;

/// Two words that occur in one pair of sentences.
struct Link {
  std::int32_t source;
  std::int32_t target;
  double probability = 1;
  double share = 0; ///< of the target word's occurrences, in this round
};

} // namespace

void align(const std::vector<Pair>& pairs, halograd::Lexicon& lexicon) {
  // The link of every source word to every target word, pair by pair, so that the rounds look nothing up.
  std::vector<Link> links;
  std::vector<std::uint32_t> met;
  std::unordered_map<std::int64_t, std::uint32_t> numbers;
  for (const Pair& pair : pairs) {
    for (const std::int32_t target : pair.target) {
      for (const std::int32_t source : pair.source) {
        const auto [number, is_new] = numbers.try_emplace(source * vocabulary + target, links.size());
        if (is_new) links.push_back({source, target});
        met.push_back(number->second);
      }
    }
  }
  for (int round = 0; round < rounds; ++round) {
    std::span<const std::uint32_t> left = met;
    for (const Pair& pair : pairs) {
      for (std::size_t word = 0; word < pair.target.size(); ++word, left = left.subspan(pair.source.size())) {
        double total = 0;
        for (const std::uint32_t i : left.first(pair.source.size())) total += links[i].probability;
        for (const std::uint32_t i : left.first(pair.source.size())) links[i].share += links[i].probability / total;
      }
    }
    std::vector<double> totals(vocabulary);
    for (const Link& link : links) totals[link.source] += link.share;
    for (Link& link : links) link = {link.source, link.target, link.share / totals[link.source]};
  }
  for (const Link& link : links) lexicon.add(link.source, link.target, link.probability);
}

} // namespace translation
