#include "autotuner/search/tuner.h"

namespace halograd::tuning {

std::vector<Candidate> propose_round(const backend::Kernel& kernel, Evolution& evolution,
                                     const backend::Schedule& incumbent, Guide* guide, std::size_t wanted) {
  std::vector<Candidate> candidates;
  const auto add = [&](const std::vector<backend::Schedule>& schedules, const char* source) {
    for (const backend::Schedule& schedule : schedules)
      candidates.push_back({{.schedule = schedule, .source = source}});
  };
  if (wanted > 0 && evolution.claim(incumbent))
    add({incumbent}, "model"); // the incumbent was a prediction, and is not measured yet
  if (guide != nullptr && wanted > candidates.size())
    add(guide->propose(kernel, evolution, incumbent, wanted - candidates.size()), "model");
  add(evolution.propose(wanted - candidates.size(), incumbent), guide != nullptr ? "exploration" : "search");
  return candidates;
}

} // namespace halograd::tuning
