#pragma once

// Keeping a step within a number of bytes: its weights, optimizer state, constants, arena and threads' scratch.

#include "backends/plan.h"
#include "backends/schedule.h"

namespace halograd::backend {

/// The fastest plan found that fits under default schedules. It gives up Winograd's method, then chains, then computes
/// ever more tensors twice, and last counts on packing no panels. The plans that are tried do not depend on the limit,
/// so the smallest size, which the Error names, is one that succeeds.
Plan plan_within(const ir::Program& program, Target target, std::int64_t limit);

/// Gives kernels their default schedules, those that need the most further memory first, and then takes packing from
/// them, until such a plan fits. Returns how many lost a schedule that was not their default.
int keep_within(const Plan& plan, std::vector<Schedule>& schedules, const Target& target, std::int64_t limit);

} // namespace halograd::backend
