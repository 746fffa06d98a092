#include "costmodel/training/training.h"

#include <algorithm>
#include <cmath>

#include "costmodel/training/lesson.h"
#include "halograd/error.h"

namespace halograd::cost {
namespace {

constexpr double pretraining_rate = 3e-3;
constexpr double training_rate = 2e-3;
/// At the full rate, a short training undoes more of a trained model than it has time to restore.
constexpr double rehearsing_rate = 3e-4;
/// One group in so many is simulated.
constexpr int simulated_period = 12;

/// A batch costs as much as its longest sentence, so sentences of similar length should be in the same one.
void sort_into_batches(std::vector<const Lesson*>& lessons) {
  constexpr std::ptrdiff_t window = std::ptrdiff_t{4} * network::groups;
  for (auto first = lessons.begin(); first != lessons.end();) {
    const auto last = first + std::min(window, lessons.end() - first);
    std::ranges::stable_sort(first, last, {}, &Lesson::length);
    first = last;
  }
}

/// Draws pools. A large one comes up more often, but less than in proportion, so that a machine or a kernel with few
/// records is still learned.
class Sampler {
public:
  explicit Sampler(std::span<const Pool> pools) {
    std::vector<double> weights;
    for (const Pool& pool : pools) {
      if (Lesson lesson(pool); lesson.has_times()) {
        lessons_.push_back(std::move(lesson));
        weights.push_back(std::sqrt(static_cast<double>(pool.trials.size())));
      }
    }
    choose_ = {weights.begin(), weights.end()};
  }

  bool is_empty() const { return lessons_.empty(); }
  const Lesson* next(std::mt19937_64& random) { return &lessons_[choose_(random)]; }

private:
  std::vector<Lesson> lessons_;
  std::discrete_distribution<std::size_t> choose_;
};

/// Takes a model through a number of steps that is known from the start.
class Course {
public:
  Course(CostModel& model, std::size_t steps, double peak_rate, TrainingProgress progress)
      : model_(model), steps_(static_cast<double>(steps)), peak_rate_(peak_rate), progress_(std::move(progress)) {}

  bool is_over() const { return done_ >= steps_; }
  double loss() const { return loss_; }

  void teach(std::vector<const Lesson*> lessons, std::mt19937_64& random) {
    sort_into_batches(lessons);
    for (std::size_t first = 0; first + network::groups <= lessons.size() && !is_over(); first += network::groups) {
      batch_.clear();
      for (int group = 0; group < network::groups; ++group)
        lessons[first + group]->add_to(batch_, group, model_, random);
      const double loss = model_.step(batch_, learning_rate_at(++done_ / (steps_ + 1), peak_rate_));
      loss_ += (loss - loss_) / std::min(done_, 1 + steps_ / 50);
      progress_(done_ / steps_, loss_);
    }
  }

private:
  CostModel& model_;
  double steps_;
  double peak_rate_;
  TrainingProgress progress_;
  Batch batch_;
  double done_ = 0;
  double loss_ = 0;
};

} // namespace

// Much longer, and the model learns the noise in the records' times.
int default_steps(std::size_t records) { return static_cast<int>(std::clamp<std::size_t>(3 * records / 2, 300, 4000)); }

double train(CostModel& model, std::span<const Pool> pools, const TrainOptions& options) {
  Sampler fresh(pools);
  Sampler rehearsal(options.rehearsed);
  Sampler simulation(options.simulated);
  if (fresh.is_empty()) throw Error("there is nothing to learn from: no record has a time");
  std::mt19937_64 random(options.seed);
  model.grow(pools, random);
  // Rehearsal takes half of each batch, so the new records need twice the steps.
  const int usual_steps = default_steps(count_trials(pools)) * (rehearsal.is_empty() ? 1 : 2);
  const std::size_t steps = options.steps > 0 ? options.steps : usual_steps;
  std::vector<const Lesson*> lessons;
  for (std::size_t i = 1; i <= steps * network::groups; ++i) {
    const bool simulates = i % simulated_period == 0 && !simulation.is_empty();
    const bool rehearses = i % 2 == 0 && !rehearsal.is_empty();
    lessons.push_back((simulates ? simulation : rehearses ? rehearsal : fresh).next(random));
  }
  Course course(model, steps, rehearsal.is_empty() ? training_rate : rehearsing_rate, options.progress);
  course.teach(std::move(lessons), random);
  return course.loss();
}

double pretrain(CostModel& model, const std::function<std::vector<Pool>()>& next_lot, std::size_t examples,
                std::uint64_t seed, const TrainingProgress& progress) {
  std::mt19937_64 random(seed);
  Course course(model, (examples + Batch::places - 1) / Batch::places, pretraining_rate, progress);
  for (int lot = 0; !course.is_over(); ++lot) {
    constexpr int lots_that_grow = 4; // later ones would fill the table with knots for rare numbers
    const std::vector<Pool> pools = next_lot();
    if (lot < lots_that_grow) model.grow(pools, random);
    const std::vector<Lesson> lessons(pools.begin(), pools.end());
    std::vector<const Lesson*> order;
    order.reserve(lessons.size());
    for (const Lesson& lesson : lessons) order.push_back(&lesson);
    std::ranges::shuffle(order, random);
    course.teach(std::move(order), random);
  }
  return course.loss();
}

} // namespace halograd::cost
