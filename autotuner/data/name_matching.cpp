#include "autotuner/data/name_matching.h"

#include <algorithm>

#include <fmt/core.h>

#include "autotuner/data/names.h"
#include "halograd/error.h"

namespace halograd::data {
namespace {

/// "label_ids" is not like the input "token_ids".
Likeness likeness_to(const Candidate& candidate, const Need& need) {
  if (names_a_target(candidate.name) && !need.is_target) return {};
  return likeness_of(candidate.name, need.name);
}

} // namespace

std::vector<std::optional<std::size_t>> match_by_name(const std::vector<Need>& needs,
                                                      const std::vector<Candidate>& candidates, const Fits& fits) {
  constexpr double same = 2;
  constexpr double identical = 3;
  struct Pair {
    double score;
    std::size_t need;
    std::size_t candidate;
  };
  std::vector<Pair> pairs;
  for (std::size_t i = 0; i < needs.size(); ++i) {
    for (std::size_t n = 0; n < candidates.size(); ++n) {
      const std::string& name = candidates[n].name;
      if (name != needs[i].name && !fits(i, n)) continue;
      if (is_same_name(name, needs[i].name))
        pairs.push_back({name == needs[i].name ? identical : same, i, n});
      else if (const Likeness likeness = likeness_to(candidates[n], needs[i]); likeness.is_contained)
        pairs.push_back({likeness.shared, i, n});
    }
  }
  std::ranges::stable_sort(pairs, std::greater(), &Pair::score);

  std::vector<std::optional<std::size_t>> matches(needs.size());
  const auto is_clear = [&](const Pair& pair) {
    return pair.score == identical || std::ranges::none_of(pairs, [&](const Pair& other) {
             return &other != &pair && other.score >= pair.score &&
                    (other.need == pair.need || other.candidate == pair.candidate);
           });
  };
  for (auto best = std::ranges::find_if(pairs, is_clear); best != pairs.end();
       best = std::ranges::find_if(pairs, is_clear)) {
    const Pair chosen = *best;
    matches[chosen.need] = chosen.candidate;
    std::erase_if(pairs,
                  [&](const Pair& pair) { return pair.need == chosen.need || pair.candidate == chosen.candidate; });
  }
  return matches;
}

void check_not_named_for(const Candidate& candidate, const Need& need, const std::vector<Need>& rivals) {
  for (const Need& rival : rivals) {
    if (likeness_to(candidate, rival).shared <= likeness_to(candidate, need).shared) continue;
    throw Error(fmt::format("{0}: by its place it is for the input '{1}', but its name is more like '{2}'; choose with "
                            "--data {3}={0}",
                            candidate.label, need.name, rival.name, undecorated(rival.name)));
  }
}

} // namespace halograd::data
