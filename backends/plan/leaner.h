#pragma once

#include "backends/plan/plan.h"

namespace halograd::backend {

/// The other ways of planning that may need less memory than `usual`, which was planned for `target`.
std::vector<Target> leaner_targets(const Plan& usual, const Target& target);

} // namespace halograd::backend
