#pragma once

#include "costmodel/model.h"

namespace halograd::cost {

struct TrainOptions {
  int steps = 0; ///< 0 means `default_steps`
  std::uint64_t seed = 0;
  /// Called after each step with the share that is done and the recent loss.
  std::function<void(double, double)> progress = [](double, double) {};
  /// Records that the model has learned before. Half of every batch is drawn from them, so that it keeps them.
  std::span<const Pool> rehearsed;
};

/// Enough for the records to be learned. Much longer, and the model learns the noise in their times.
int default_steps(std::size_t records);

/// Grows the vocabulary and trains on all pools together. Returns the mean loss of the last steps.
/// It is an Error if no trial has a time.
double train(Model& model, std::span<const Pool> pools, const TrainOptions& options = {});

/// A few small steps on what a search has measured: `newest`, beside some of the `others` so that they are kept.
void fine_tune(Model& model, const Pool& newest, const std::vector<const Pool*>& others, std::mt19937_64& random);

} // namespace halograd::cost
