#pragma once

#include <span>

#include "costmodel/records.h"

namespace halograd::cost {

/// The baseline of the evaluation: XGBoost's trees on the fields that the model reads. Returns a cost for each trial
/// of each test pool, or nothing if libxgboost is not installed. It is loaded only here, so nothing else needs it.
std::optional<std::vector<std::vector<double>>> boosted_tree_costs(std::span<const Pool> training,
                                                                   std::span<const Pool> test, int threads);

} // namespace halograd::cost
