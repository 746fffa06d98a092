#include "autotuner/search/evolution.h"

#include <algorithm>

namespace halograd::tuning {

using backend::Schedule;

void Evolution::add(const Measurement& measurement) {
  history_.push_back(measurement);
  claim(measurement.schedule);
  if (!measurement.seconds) return;
  const auto slower = std::partition_point(ranking_.begin(), ranking_.end(),
                                           [&](const Measurement& m) { return m.seconds <= measurement.seconds; });
  ranking_.insert(slower, measurement);
}

Schedule Evolution::parent(const Schedule& incumbent) {
  const std::size_t rank = std::geometric_distribution<std::size_t>(0.2)(random_);
  return rank >= ranking_.size() || chance(0.5, random_) ? incumbent : ranking_[rank].schedule;
}

std::vector<Schedule> Evolution::propose(std::size_t count, const Schedule& incumbent) {
  std::vector<Schedule> proposals;
  for (int attempt = 0; attempt < 200 && proposals.size() < count; ++attempt) {
    Schedule child;
    if (chance(attempt < 100 ? 0.1 : 0.8, random_)) {
      child = space_.random(random_, attempt < 100 ? 0.3 : 1);
    } else if (chance(0.15, random_)) {
      const Schedule first = parent(incumbent);
      child = cross(space_, first, parent(incumbent), random_);
    } else {
      child = mutate(space_, parent(incumbent), random_);
    }
    if (claim(child)) proposals.push_back(std::move(child));
  }
  return proposals;
}

} // namespace halograd::tuning
