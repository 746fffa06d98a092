#pragma once

#include <set>

#include "autotuner/database.h"

namespace halograd::tuning {

/// Proposes new schedules for one kernel by mutating and crossing the fastest ones measured so far.
class Evolution {
public:
  Evolution(const backend::Kernel& kernel, const backend::Target& target, std::uint64_t seed)
      : kernel_(kernel), target_(target), random_(seed) {}

  void add(const Measurement& measurement);
  /// Up to `count` schedules that are new. Fewer means that the space is about used up.
  /// `incumbent` is a parent whatever its time alone, since it is the one that did best in the step.
  std::vector<backend::Schedule> propose(std::size_t count, const backend::Schedule& incumbent);

  /// Those that did not fail, fastest first.
  const std::vector<Measurement>& ranking() const { return ranking_; }
  /// How many were added.
  int size() const { return size_; }

private:
  backend::Schedule mutate(const backend::Schedule& parent);
  backend::Schedule cross(backend::Schedule a, const backend::Schedule& b);
  const backend::Schedule& parent(const backend::Schedule& incumbent);
  bool chance(double probability) { return std::bernoulli_distribution(probability)(random_); }

  const backend::Kernel& kernel_;
  const backend::Target& target_;
  std::mt19937_64 random_;
  std::set<std::string> seen_;
  std::vector<Measurement> ranking_;
  int size_ = 0;
};

} // namespace halograd::tuning
