#pragma once

#include <algorithm>

#include "backends/schedule.h"

namespace halograd::tuning {

/// What a schedule's time should count as. Handing work to another core takes a fraction of a microsecond or several,
/// by where the system has put the threads just then, so a gain from threads has to outlast the slow case.
inline double with_slow_handover(const backend::Schedule& schedule, double seconds) {
  constexpr double slow_handover = 4e-6;
  const bool parallel = std::ranges::find(schedule, backend::Decision{"parallel", 1}) != schedule.end();
  return seconds + (parallel ? slow_handover : 0);
}

} // namespace halograd::tuning
