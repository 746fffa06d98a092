#pragma once

// Single schedules of a kernel, for tests that have no use for its space.

#include "backends/link/schedule_space.h"

namespace halograd::backend {

inline Schedule make_schedule(const Kernel& kernel, const Target& target, const Chooser& choose) {
  return ScheduleSpace(kernel, target).make(choose);
}
inline Schedule random_schedule(const Kernel& kernel, const Target& target, std::mt19937_64& random,
                                double boldness = 1) {
  return ScheduleSpace(kernel, target).random(random, boldness);
}
inline Schedule closest_schedule(const Kernel& kernel, const Target& target, const Schedule& wanted) {
  return ScheduleSpace(kernel, target).closest(wanted);
}

} // namespace halograd::backend
