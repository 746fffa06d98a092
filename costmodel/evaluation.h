#pragma once

#include "costmodel/ranking.h"
#include "costmodel/splits.h"
#include "costmodel/training.h"

namespace halograd::cost {

/// One way to order schedules, as a mean over a split's test pools.
struct Standing {
  std::string ranker;
  std::optional<Ranking> ranking; ///< nothing if it could not be tried...
  std::string missing;            ///< ...for this reason
};

/// Trains a model from scratch on the split, and tests it beside the baselines: the same without hardware tokens,
/// boosted trees, the default heuristic, random order, and the ceiling that a second timing reaches.
std::vector<Standing> evaluate(const std::vector<Pool>& pools, const Split& split, const TrainOptions& options,
                               int threads);

/// Tests a model as it is on all of `pools`, beside the default heuristic and random order.
std::vector<Standing> evaluate(Model& model, const std::vector<Pool>& pools);

} // namespace halograd::cost
