#pragma once

#include "costmodel/network/cost_model.h"

namespace halograd::cost {

struct TrainOptions {
  int steps = 0; ///< 0 chooses by the number of records
  std::uint64_t seed = 0;
  /// Called after each step with the fraction that is done and the recent loss.
  std::function<void(double, double)> progress = [](double, double) {};
  /// Records that the model has learned before. Half of every batch is drawn from them, so that it keeps them.
  std::span<const Pool> rehearsed;
};

/// Grows the vocabulary and trains on all pools together. Returns the mean loss of the last steps.
/// It is an Error if no trial has a time.
double train(CostModel& model, std::span<const Pool> pools, const TrainOptions& options = {});

/// A few small training steps on a search's `newest` measurements, mixed with some `others` so that those are not
/// forgotten.
void fine_tune(CostModel& model, const Pool& newest, const std::vector<const Pool*>& others, std::mt19937_64& random);

} // namespace halograd::cost
