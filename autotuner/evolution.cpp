#include "autotuner/evolution.h"

#include <algorithm>

namespace halograd::tuning {

using backend::Choice;
using backend::Decision;
using backend::Schedule;

void Evolution::add(const Measurement& measurement) {
  ++size_;
  seen_.insert(to_string(measurement.schedule));
  if (!measurement.seconds) return;
  const auto slower = std::partition_point(ranking_.begin(), ranking_.end(),
                                           [&](const Measurement& m) { return m.seconds <= measurement.seconds; });
  ranking_.insert(slower, measurement);
}

const Schedule& Evolution::parent(const Schedule& incumbent) {
  const std::size_t rank = std::geometric_distribution<std::size_t>(0.2)(random_);
  return rank >= ranking_.size() || chance(0.5) ? incumbent : ranking_[rank].schedule;
}

Schedule Evolution::mutate(const Schedule& parent) {
  const std::size_t changed = random_() % parent.size();
  // Later decisions were made for the old value, so now and then they start afresh.
  const bool keep_later = chance(0.7);
  std::size_t position = 0;
  return make_schedule(kernel_, target_, [&](const Choice& choice) {
    const auto old =
        std::find_if(parent.begin(), parent.end(), [&](const Decision& d) { return d.name == choice.name; });
    const auto at =
        old == parent.end() ? choice.values.end() : std::find(choice.values.begin(), choice.values.end(), old->value);
    const std::size_t here = position++;
    if (at == choice.values.end() || (here > changed && !keep_later)) return choice.preferred;
    if (here != changed) return *at;
    const std::size_t count = choice.values.size();
    const std::size_t step = chance(0.5) ? random_() % count : chance(0.5) ? 1 : count - 1;
    return choice.values[(at - choice.values.begin() + step) % count];
  });
}

Schedule Evolution::cross(Schedule a, const Schedule& b) {
  for (Decision& decision : a) {
    const auto other = std::find_if(b.begin(), b.end(), [&](const Decision& d) { return d.name == decision.name; });
    if (other != b.end() && chance(0.5)) decision = *other;
  }
  return closest_schedule(kernel_, target_, a);
}

std::vector<Schedule> Evolution::propose(std::size_t count, const Schedule& incumbent) {
  std::vector<Schedule> proposals;
  for (int attempt = 0; attempt < 200 && proposals.size() < count; ++attempt) {
    Schedule child;
    if (chance(attempt < 100 ? 0.1 : 0.8)) {
      child = random_schedule(kernel_, target_, random_, attempt < 100 ? 0.3 : 1);
    } else if (chance(0.15)) {
      const Schedule& first = parent(incumbent);
      child = cross(first, parent(incumbent));
    } else {
      for (child = mutate(parent(incumbent)); chance(0.35);) child = mutate(child);
    }
    if (seen_.insert(to_string(child)).second) proposals.push_back(std::move(child));
  }
  return proposals;
}

} // namespace halograd::tuning
