#pragma once

#include <span>

#include "costmodel/records/records.h"
#include "costmodel/training/training.h"

namespace halograd::cost {

/// A smaller pool is too easy to be a test.
inline constexpr std::size_t least_test_pool = 128;

/// Which pools to train on and which to test on. No shape is on both sides.
struct Split {
  std::string name;
  std::string held_out; ///< to print
  std::vector<std::size_t> training;
  std::vector<std::size_t> test;
  bool is_of_hardware = false; ///< it tests on hardware that it does not train on
};

/// The splits that the pools allow, of "shapes", "convolution", "attention", "configuration" and "processor". They
/// depend on the pools' sizes, shapes, types and hardware, and on no time or prediction.
std::vector<Split> make_splits(const std::vector<Pool>& pools);

/// A pool without the trials that a model proposed, which would flatter it, and without simulated ones.
Pool as_test(Pool pool);

/// How well costs order the schedules of one pool. 1 is perfect for each figure.
struct Ranking {
  /// The best time in the pool over the best time among the 1, or 5, schedules of lowest cost.
  double top1 = 0;
  double top5 = 0;
  double tau = 0; ///< Kendall's tau-b
  double top10 = 0;

  /// Adds a fraction of other figures, for a mean.
  void add(const Ranking& other, double fraction);
};

/// Equal costs are ordered at random, and the figures are the mean over many such orders. A failed schedule has
/// infinite seconds: it can be ranked first, and is left out of tau.
Ranking judge_ranking(std::span<const double> costs, std::span<const double> seconds);

/// 0 if either side is constant.
double kendall_tau(std::span<const double> a, std::span<const double> b);

/// One way to order schedules, as a mean over a split's test pools.
struct Standing {
  std::string ranker;
  std::optional<Ranking> ranking; ///< nothing if it could not be tried...
  std::string missing;            ///< ...for this reason
  std::optional<Ranking> range;   ///< from the worst seed to the best, if there were several
};

struct EvaluationOptions {
  /// Makes the model that training starts from, for a seed and a number of threads.
  std::function<CostModel(std::uint64_t, int)> start = [](std::uint64_t seed, int threads) {
    return CostModel(seed, threads);
  };
  TrainOptions training;
  int seeds = 1;
  int threads = 1;
};

/// Trains a model on the split, and tests it as it is and with another machine's hardware tokens. On a split of
/// hardware, it also trains one without those. The baselines are boosted trees, the cycle estimate, the default
/// heuristic, random order, and the ceiling that a second timing reaches.
std::vector<Standing> evaluate(const std::vector<Pool>& pools, const Split& split, const EvaluationOptions& options);

/// Tests a model as it is on all of `pools`, beside the baselines that need no training.
std::vector<Standing> evaluate(CostModel& model, const std::vector<Pool>& pools);

/// The baseline of the evaluation: XGBoost's trees on the fields that the model reads. Returns a cost for each trial
/// of each test pool, or nothing if libxgboost is not installed. It is loaded only here, so nothing else needs it.
std::optional<std::vector<std::vector<double>>> boosted_tree_costs(std::span<const Pool> training,
                                                                   std::span<const Pool> test, int threads);

} // namespace halograd::cost
