#pragma once

// New legal schedules from old ones.

#include "backends/schedule.h"

namespace halograd::tuning {

inline bool chance(double probability, std::mt19937_64& random) {
  return std::bernoulli_distribution(probability)(random);
}

/// Changes one decision, and now and then several.
backend::Schedule mutate(const backend::ScheduleSpace& space, const backend::Schedule& parent, std::mt19937_64& random);
/// Takes each decision from one parent or the other.
backend::Schedule cross(const backend::ScheduleSpace& space, backend::Schedule a, const backend::Schedule& b,
                        std::mt19937_64& random);

/// In how many decisions two schedules differ.
int distance(const backend::Schedule& a, const backend::Schedule& b);

} // namespace halograd::tuning
