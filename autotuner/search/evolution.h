#pragma once

#include <set>

#include "autotuner/store/database.h"
#include "backends/link/schedule_space.h"

namespace halograd::tuning {

/// Proposes new schedules for one kernel by mutating and crossing the fastest ones measured so far.
class Evolution {
public:
  Evolution(const backend::Kernel& kernel, const backend::Target& target, std::uint64_t seed)
      : space_(kernel, target), random_(seed) {}

  void add(const Measurement& measurement);
  /// Up to `count` schedules that are new. Fewer means that the space is about used up.
  /// `incumbent` is a parent whatever its time alone, since it is the one that did best in the step.
  std::vector<backend::Schedule> propose(std::size_t count, const backend::Schedule& incumbent);
  /// Marks a schedule that something else proposed as taken. Returns whether it was new.
  bool claim(const backend::Schedule& schedule) { return seen_.insert(to_string(schedule)).second; }
  bool is_new(const backend::Schedule& schedule) const { return !seen_.contains(to_string(schedule)); }

  /// Those that did not fail, fastest first.
  const std::vector<Measurement>& ranking() const { return ranking_; }
  std::optional<double> fastest() const { return ranking().empty() ? std::nullopt : ranking().front().seconds; }
  /// All that were added, oldest first.
  const std::vector<Measurement>& history() const { return history_; }
  int size() const { return static_cast<int>(history_.size()); }

private:
  backend::Schedule parent(const backend::Schedule& incumbent);

  backend::ScheduleSpace space_;
  std::mt19937_64 random_;
  std::set<std::string> seen_;
  std::vector<Measurement> ranking_;
  std::vector<Measurement> history_;
};

// New legal schedules from old ones.

inline bool chance(double probability, std::mt19937_64& random) {
  return std::bernoulli_distribution(probability)(random);
}

/// Changes one decision, and now and then several.
backend::Schedule mutate(const backend::ScheduleSpace& space, const backend::Schedule& parent, std::mt19937_64& random);
/// Takes each decision from one parent or the other.
backend::Schedule cross(const backend::ScheduleSpace& space, backend::Schedule a, const backend::Schedule& b,
                        std::mt19937_64& random);

/// The cycle estimate, in a unit that is the same for all of a kernel's schedules.
double estimate_of(const backend::ScheduleSpace& space, const backend::Schedule& schedule);

/// In how many decisions two schedules differ.
int distance(const backend::Schedule& a, const backend::Schedule& b);

} // namespace halograd::tuning
