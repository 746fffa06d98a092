#pragma once

#include "autotuner/search/guide.h"

namespace halograd::tuning {

/// Sentences that say why the model predicts what it does: what the schedule makes the machine do, and what the model
/// expects of each decision that departs from the default.
std::vector<std::string> reasons_for(const backend::Kernel& kernel, const backend::Schedule& schedule, Guide& guide);

} // namespace halograd::tuning
