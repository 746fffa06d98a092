#pragma once

#include "costmodel/network/cost_model.h"

namespace halograd::cost {

/// Called after each step with the fraction that is done and the recent loss.
using TrainingProgress = std::function<void(double, double)>;

struct TrainOptions {
  int steps = 0; ///< 0 chooses by the number of records
  std::uint64_t seed = 0;
  TrainingProgress progress = [](double, double) {};
  /// Records that the model has learned before. Half of every batch is drawn from them, so that it keeps them.
  std::span<const Pool> rehearsed;
  /// Pools like those of pretraining. A few are mixed in, so that it keeps the machines that no record is from.
  std::span<const Pool> simulated;
};

/// What `TrainOptions::steps` of 0 stands for.
int default_steps(std::size_t records);

/// Grows the vocabulary and trains on all pools together. Returns the mean loss of the last steps.
/// It is an Error if no trial has a time.
double train(CostModel& model, std::span<const Pool> pools, const TrainOptions& options = {});

/// Trains once on each pool of the lots that `next_lot` makes, until it has seen so many examples. The lots are never
/// all in memory. Returns the mean loss of the last steps.
double pretrain(CostModel& model, const std::function<std::vector<Pool>()>& next_lot, std::size_t examples,
                std::uint64_t seed, const TrainingProgress& progress);

} // namespace halograd::cost
