#include "costmodel/training/training.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "halograd/error.h"

namespace halograd::cost {
namespace {

constexpr double peak_rate = 3e-3;
/// At the full rate, a short training undoes more of a trained model than it has time to restore.
constexpr double rehearsing_rate = 3e-4;
constexpr double fine_tuning_rate = 1e-4;
constexpr int fine_tuning_steps = 3;

/// A pool, with what every draw from it needs.
struct TrainingPool {
  explicit TrainingPool(const Pool& pool) : pool(&pool) {
    for (const Trial& trial : pool.trials) {
      fastest = std::min(fastest, trial.seconds.value_or(INFINITY));
      slowest = std::max(slowest, trial.seconds.value_or(0));
      decisions = std::max(decisions, trial.schedule.size());
    }
  }

  bool has_times() const { return slowest > 0; }

  const Pool* pool;
  double fastest = INFINITY;
  double slowest = 0;
  std::size_t decisions = 0;
};

/// Up to `count` different numbers below `size`.
std::vector<std::size_t> draw_distinct(std::size_t size, std::size_t count, std::mt19937_64& random) {
  std::vector<std::size_t> drawn;
  for (std::size_t limit = size - std::min(size, count); limit < size; ++limit) {
    const std::size_t number = random() % (limit + 1);
    drawn.push_back(std::ranges::find(drawn, number) == drawn.end() ? number : limit);
  }
  return drawn;
}

void add_group(Batch& batch, int group, const TrainingPool& training_pool, const CostModel& model,
               std::mt19937_64& random) {
  const Pool& pool = *training_pool.pool;
  batch.set_prefix(group, prefix_of(model.vocabulary(), pool, &random));
  std::size_t place = std::size_t{network::members} * group;
  for (const std::size_t number : draw_distinct(pool.trials.size(), network::members, random)) {
    const Trial& trial = pool.trials[number];
    // A failure ranks behind everything that ran.
    const double seconds =
        trial.seconds ? std::sqrt(*trial.seconds * trial.repeat.value_or(*trial.seconds)) : 1.5 * training_pool.slowest;
    const double speed = trial.seconds ? std::min(training_pool.fastest / seconds, 1.0) : 0;
    batch.set_suffix(place, suffix_of(model.vocabulary(), trial), std::pow(speed, 12));
    batch.target[place] = static_cast<float>(std::log(seconds / model.baseline(pool)));
    // Fast schedules count most, because a search only uses the order among those.
    batch.importance[place++] = static_cast<float>(0.25 + speed * speed);
  }
}

/// Draws the pool for each group of a batch. A large pool comes up more often, but less than in proportion, so that a
/// machine or a kernel with few records is still learned.
class Sampler {
public:
  explicit Sampler(std::span<const Pool> pools) {
    std::vector<double> weights;
    for (const Pool& pool : pools) {
      if (!TrainingPool(pool).has_times()) continue;
      training_pools_.emplace_back(pool);
      weights.push_back(std::sqrt(static_cast<double>(pool.trials.size())));
    }
    if (training_pools_.empty()) throw Error("there is nothing to learn from: no record has a time");
    choose_ = {weights.begin(), weights.end()};
  }

  /// A batch costs as much as its longest sentence, so pools with sentences of similar length are drawn together.
  const TrainingPool& next(std::mt19937_64& random) {
    if (queue_.empty()) {
      for (int i = 0; i < 3 * network::groups; ++i) queue_.push_back(&training_pools_[choose_(random)]);
      std::ranges::stable_sort(queue_, {}, &TrainingPool::decisions);
    }
    const TrainingPool* training_pool = queue_.back();
    queue_.pop_back();
    return *training_pool;
  }

private:
  std::vector<TrainingPool> training_pools_;
  std::discrete_distribution<std::size_t> choose_;
  std::vector<const TrainingPool*> queue_;
};

double rate_at(double fraction_done, double peak) {
  return peak * std::min(fraction_done / 0.03, 1.0) * (1 + std::cos(std::numbers::pi * fraction_done)) / 2;
}

/// Enough for the records to be learned. Much longer, and the model learns the noise in their times.
int default_steps(std::size_t records) { return static_cast<int>(std::clamp<std::size_t>(3 * records / 2, 300, 4000)); }

} // namespace

double train(CostModel& model, std::span<const Pool> pools, const TrainOptions& options) {
  Sampler sampler(pools);
  std::optional<Sampler> rehearsal;
  if (!options.rehearsed.empty()) rehearsal.emplace(options.rehearsed);
  const double peak = rehearsal ? rehearsing_rate : peak_rate;
  std::mt19937_64 random(options.seed);
  model.grow(pools, random);
  const int steps = options.steps > 0 ? options.steps : default_steps(count_trials(pools));
  Batch batch;
  double loss = 0;
  for (int step = 1; step <= steps; ++step) {
    batch.clear();
    for (int group = 0; group < network::groups; ++group)
      add_group(batch, group, (rehearsal && group % 2 == 1 ? *rehearsal : sampler).next(random), model, random);
    loss += (model.step(batch, rate_at(step / (steps + 1.0), peak)) - loss) / std::min(step, 1 + steps / 50);
    options.progress(static_cast<double>(step) / steps, loss);
  }
  return loss;
}

void fine_tune(CostModel& model, const Pool& newest, const std::vector<const Pool*>& others, std::mt19937_64& random) {
  const TrainingPool own(newest);
  Batch batch;
  for (int step = 0; step < fine_tuning_steps && own.has_times(); ++step) {
    batch.clear();
    for (int group = 0; group < network::groups; ++group) {
      const TrainingPool other =
          group % 2 == 0 || others.empty() ? own : TrainingPool(*others[random() % others.size()]);
      add_group(batch, group, other.has_times() ? other : own, model, random);
    }
    model.step(batch, fine_tuning_rate);
  }
}

} // namespace halograd::cost
