#pragma once

#include <memory>
#include <optional>
#include <random>

#include "backends/schedule/schedule.h"

namespace halograd::backend {

/// The schedules of one kernel. Keeping the space makes further schedules quicker to build. It is for one thread
/// at a time, and the kernel and the target must outlive it.
class ScheduleSpace {
public:
  ScheduleSpace(const Kernel& kernel, const Target& target);

  /// The only way into the space: asks `choose` for each decision in turn.
  Schedule make(const Chooser& choose) const;
  /// Each decision is drawn evenly from the plausible values with probability `boldness`, and is otherwise the
  /// preferred one.
  Schedule random(std::mt19937_64& random, double boldness = 1) const;
  /// Takes decisions from `wanted` where they are plausible, and the preferred ones elsewhere.
  Schedule closest(const Schedule& wanted) const;
  /// A stored schedule, with the decisions added since then off. Nothing if it is not legal.
  std::optional<Schedule> restore(const Schedule& stored) const;

  /// What follows from a schedule's decisions: how it fills registers, caches and threads.
  Traits traits(const Schedule& schedule) const { return space_->traits(schedule); }

private:
  std::shared_ptr<Decisions> space_;
};

// The same, for a single schedule.
inline Schedule default_schedule(const Kernel& kernel, const Target& target) {
  return ScheduleSpace(kernel, target).closest({});
}
inline std::optional<Schedule> restore_schedule(const Kernel& kernel, const Target& target, const Schedule& stored) {
  return ScheduleSpace(kernel, target).restore(stored);
}

} // namespace halograd::backend
