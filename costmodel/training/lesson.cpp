#include "costmodel/training/lesson.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace halograd::cost {

Lesson::Lesson(const Pool& pool) : pool_(&pool), fastest_first_(pool.trials.size()) {
  for (std::size_t i = 0; i < pool.trials.size(); ++i) {
    const Trial& trial = pool.trials[i];
    slowest_ = std::max(slowest_, trial.seconds.value_or(0));
    decisions_ = std::max(decisions_, trial.schedule.size() + trial.derived.size() / 16);
    if (trial.seconds && !trial.defaults.empty() && departures(trial) == 0) default_ = i;
  }
  std::iota(fastest_first_.begin(), fastest_first_.end(), 0);
  std::ranges::stable_sort(fastest_first_, {}, [&](std::size_t i) { return seconds_of(pool.trials[i]); });
}

/// A failure ranks behind everything that ran.
double Lesson::seconds_of(const Trial& trial) const {
  return trial.seconds ? std::sqrt(*trial.seconds * trial.repeat.value_or(*trial.seconds)) : 1.5 * slowest_;
}

/// The default, and others of which half lean to the fast end, since an even draw from thousands would miss it.
std::vector<std::size_t> Lesson::draw(std::mt19937_64& random) const {
  if (fastest_first_.size() <= network::members) return fastest_first_;
  std::vector<std::size_t> drawn;
  if (default_) drawn.push_back(*default_);
  const auto size = static_cast<double>(fastest_first_.size());
  const double lean = std::max(std::log10(size) - 0.5, 1.0);
  while (drawn.size() < network::members) {
    const double place = std::pow(std::uniform_real_distribution<double>()(random), random() % 2 == 0 ? 1 : lean);
    const std::size_t number = fastest_first_[static_cast<std::size_t>(place * (size - 0.001))];
    if (std::ranges::count(drawn, number) == 0) drawn.push_back(number);
  }
  return drawn;
}

void Lesson::add_to(Batch& batch, int group, const CostModel& model, std::mt19937_64& random) const {
  batch.prefixes.set(group, prefix_of(model.vocabulary(), *pool_, &random));
  const std::vector<std::size_t> drawn = draw(random);
  const auto count = static_cast<double>(drawn.size());
  const double fastest = seconds_of(pool_->trials[fastest_first_.front()]);
  // The pairs in a group grow with the square of its size, and a small one must not be drowned.
  const double weight = network::members / count;
  std::size_t place = std::size_t{network::members} * group;
  for (const std::size_t number : drawn) {
    const Trial& trial = pool_->trials[number];
    const double speed = trial.seconds ? fastest / seconds_of(trial) : 0;
    batch.suffixes.set(place, suffix_of(model.vocabulary(), trial), std::pow(speed, 20));
    batch.target[place] = static_cast<float>(std::log(seconds_of(trial) / model.baseline(*pool_)));
    batch.reference[place] = static_cast<float>(!default_ ? 1 / count : number == default_ ? 1 : 0);
    // Fast schedules count most, because a search only uses the order among those.
    batch.importance[place++] = static_cast<float>(weight * (0.15 + std::pow(speed, 3)));
  }
}

double learning_rate_at(double fraction_done, double peak) {
  return peak * std::min(fraction_done / 0.03, 1.0) * (1 + std::cos(std::numbers::pi * fraction_done)) / 2;
}

} // namespace halograd::cost
