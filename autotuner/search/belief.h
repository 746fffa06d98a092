#pragma once

#include "costmodel/network/cost_model.h"

namespace halograd::tuning {

/// A larger spread says that the model does not know how slow a schedule is, and not that it may be fast. In a later
/// round of the corpus, schedules that were predicted to take 1.7 times as long as the default gained nothing, whatever
/// their spreads.
inline constexpr double most_hopeful_spread = 0.13;

/// What is believed of the times of one kernel's schedules, once some have been measured. It is a Gaussian process over
/// the cost model's errors. Their sizes are the model's own spreads, and two schedules err alike as far as they depart
/// from the defaults alike. So one measurement also corrects the schedules that share its decisions.
class Belief {
public:
  /// Returns the schedule's number. All are added before any is observed. A spread of 0 marks the default.
  std::size_t add(const cost::Trial& trial, const cost::Forecast& forecast);
  /// Measured seconds, by number.
  void observe(const std::vector<std::pair<std::size_t, double>>& measured);
  /// For a schedule that will be measured: what is known of those like it becomes surer, and no different.
  void await(std::size_t number) { condition(number, schedules_[number].mean); }

  double seconds(std::size_t number) const;
  /// By how much a schedule is expected to beat the best of those observed or awaited, as a logarithm.
  double expected_improvement(std::size_t number) const;

private:
  struct Entry {
    std::vector<std::uint64_t> departures; ///< ascending
    double deviation;
    double mean;                   ///< of the logarithm of its time
    std::vector<double> explained; ///< its covariance with each observation, after those before
  };

  double covariance(std::size_t a, std::size_t b) const;
  void condition(std::size_t number, double log_seconds);

  std::vector<Entry> schedules_;
  std::vector<std::size_t> known_;
  double best_ = INFINITY; ///< the least mean of those
  double excess_ = 1;      ///< how much larger the errors have been than the spreads
};

} // namespace halograd::tuning
