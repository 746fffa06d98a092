#pragma once

#include <random>
#include <span>

namespace halograd::cost {

/// How well costs order the schedules of one pool. 1 is perfect for each figure.
struct Ranking {
  /// The best time in the pool over the best time among the 1, or 5, schedules of lowest cost.
  double top1 = 0;
  double top5 = 0;
  double tau = 0; ///< Kendall's tau-b

  /// Adds a share of other figures, for a mean.
  void add(const Ranking& other, double share);
};

/// Equal costs are ordered at random, and the figures are the mean over many such orders. A failed schedule has
/// infinite seconds: it can be ranked first, and is left out of tau.
Ranking judge_ranking(std::span<const double> costs, std::span<const double> seconds);

/// 0 if either side is constant.
double kendall_tau(std::span<const double> a, std::span<const double> b);

} // namespace halograd::cost
