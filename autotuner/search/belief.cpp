#include "autotuner/search/belief.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "support/digest.h"
#include "support/statistics.h"

namespace halograd::tuning {
namespace {

constexpr double timing_noise = 0.015;
/// The model may be wrong by any factor that all schedules share.
constexpr double shared_variance = 4;
/// Of a schedule's variance, the part that comes from how its decisions act together, which no other shares.
constexpr double own_share = 0.25;

} // namespace

std::size_t Belief::add(const cost::Trial& trial, const cost::Forecast& forecast) {
  // A Laplace distribution's deviation is this multiple of its mean error.
  Entry& entry = schedules_.emplace_back(Entry{{}, std::numbers::sqrt2 * forecast.spread, std::log(forecast.seconds)});
  for (std::size_t i = 0; i < trial.defaults.size(); ++i) {
    const double change = std::get<double>(trial.schedule[i].value) - trial.defaults[i];
    if (change == 0) continue;
    // One mark for the direction, and one for the very value.
    const std::uint64_t direction = digest64(trial.schedule[i].name + (change > 0 ? "+" : "-"));
    entry.departures.insert(entry.departures.end(),
                            {direction, direction + static_cast<std::uint64_t>(std::abs(change))});
  }
  std::ranges::sort(entry.departures);
  return schedules_.size() - 1;
}

double Belief::covariance(std::size_t a, std::size_t b) const {
  const Entry& x = schedules_[a];
  const Entry& y = schedules_[b];
  const auto shared = std::ranges::count_if(
      x.departures, [&](std::uint64_t mark) { return std::ranges::binary_search(y.departures, mark); });
  const double cosine = static_cast<double>(shared) /
                        std::sqrt(std::max(static_cast<double>(x.departures.size() * y.departures.size()), 1.0));
  return shared_variance + x.deviation * y.deviation * (a == b ? 1 : (1 - own_share) * cosine) -
         std::inner_product(x.explained.begin(), x.explained.end(), y.explained.begin(), 0.0);
}

void Belief::condition(std::size_t number, double log_seconds) {
  const double deviation = std::sqrt(covariance(number, number) + timing_noise * timing_noise);
  // Errors have longer tails than a Gaussian, and one far out says little of its neighbours.
  const double surprise = std::clamp((log_seconds - schedules_[number].mean) / deviation, -4.0, 4.0);
  std::vector<double> shares(schedules_.size());
  for (std::size_t i = 0; i < shares.size(); ++i) shares[i] = covariance(i, number) / deviation;
  for (std::size_t i = 0; i < shares.size(); ++i) {
    schedules_[i].explained.push_back(shares[i]);
    schedules_[i].mean += shares[i] * surprise;
  }
  known_.push_back(number);
  best_ = INFINITY;
  for (const std::size_t known : known_) best_ = std::min(best_, schedules_[known].mean);
}

void Belief::observe(const std::vector<std::pair<std::size_t, double>>& measured) {
  // On a machine that the model knows little of, its errors may be larger than it thinks.
  std::vector<double> errors;
  errors.reserve(measured.size());
  for (const auto& [number, seconds] : measured) errors.push_back(std::log(seconds) - schedules_[number].mean);
  if (errors.size() > 3) {
    const double usual = median(errors);
    for (std::size_t i = 0; i < errors.size(); ++i)
      errors[i] = std::abs(errors[i] - usual) / std::hypot(schedules_[measured[i].first].deviation, timing_noise);
    constexpr double gaussian_median = 0.67;
    excess_ = std::max(median(errors) / gaussian_median, 1.0);
    for (Entry& entry : schedules_) entry.deviation *= excess_;
  }
  for (const auto& [number, seconds] : measured) condition(number, std::log(seconds));
}

double Belief::seconds(std::size_t number) const { return std::exp(schedules_[number].mean); }

double Belief::expected_improvement(std::size_t number) const {
  const double deviation = std::min(std::sqrt(std::max(covariance(number, number), 1e-12)),
                                    std::numbers::sqrt2 * most_hopeful_spread * excess_);
  const double z = (best_ - schedules_[number].mean) / deviation;
  const double density = std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return deviation * (z * std::erfc(-z / std::numbers::sqrt2) / 2 + density);
}

} // namespace halograd::tuning
