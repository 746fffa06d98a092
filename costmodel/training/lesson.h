#pragma once

#include "costmodel/network/cost_model.h"

namespace halograd::cost {

/// A pool, with what every draw from it needs. The pool must outlive it.
class Lesson {
public:
  explicit Lesson(const Pool& pool);

  bool has_times() const { return slowest_ > 0; }
  /// About how many tokens its sentences have.
  std::size_t length() const { return decisions_; }
  /// Fills a group of the batch with some of the pool's trials.
  void add_to(Batch& batch, int group, const CostModel& model, std::mt19937_64& random) const;

private:
  std::vector<std::size_t> draw(std::mt19937_64& random) const;
  double seconds_of(const Trial& trial) const;

  const Pool* pool_;
  std::vector<std::size_t> fastest_first_;
  std::optional<std::size_t> default_;
  double slowest_ = 0;
  std::size_t decisions_ = 0;
};

/// Rises briefly, and then falls to nothing along a cosine.
double learning_rate_at(double fraction_done, double peak);

} // namespace halograd::cost
