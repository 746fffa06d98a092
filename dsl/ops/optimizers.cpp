#include "halograd/optimizers.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "dsl/ops/support.h"

namespace halograd {
namespace {

void require_fraction(std::string_view name, double value) {
  if (!(value >= 0 && value < 1)) fail(fmt::format("{} is {}, but must be at least 0 and below 1", name, value));
}

void require_positive(std::string_view name, std::int64_t value) {
  if (value < 1) fail(fmt::format("{} is {}, but must be positive", name, value));
}

Tensor decayed_gradient(const Update& u, double weight_decay) {
  return weight_decay == 0 ? u.gradient : u.gradient + weight_decay * u.parameter;
}

/// Moves the state `name` towards `value`, and returns it.
Tensor moving_average(Update& u, std::string_view name, double keep, const Tensor& value) {
  Tensor average = u.state(name);
  u.assign(average, keep * average + (1 - keep) * value);
  return average;
}

/// 1 - beta^step, without the cancellation that f32 would suffer when beta is near 1.
Tensor bias_correction(double beta, const Tensor& step) { return beta == 0 ? ones({}) : -expm1(step * std::log(beta)); }

/// Whether epsilon is added to the root of the second moment after its bias correction, or before.
enum class Epsilon : std::uint8_t { Corrected, Uncorrected };

/// What Adam subtracts from the parameter.
Tensor adam_change(Update& u, const Tensor& gradient, double beta1, double beta2, double epsilon,
                   Epsilon place = Epsilon::Corrected) {
  require_fraction("beta1", beta1);
  require_fraction("beta2", beta2);
  const Tensor mean = moving_average(u, "exp_avg", beta1, gradient);
  const Tensor spread = moving_average(u, "exp_avg_sq", beta2, square(gradient));
  // Both corrections are moved onto scalars, which leaves one root and one division for each element.
  const Tensor root = sqrt(bias_correction(beta2, u.step));
  const Tensor least = place == Epsilon::Corrected ? epsilon * root : full({}, epsilon);
  return (u.rate * (root / bias_correction(beta1, u.step))) * (mean / (sqrt(spread) + least));
}

template <class Rule, class... Others> Optimizer make_named(const OptimizerSettings& settings) {
  if (settings.name == Rule::name) {
    Rule rule;
    std::map<std::string, double> left = settings.values;
    const auto take = [&]<class T>(const char* field, T& value) {
      if (const auto given = left.extract(field)) value = static_cast<T>(given.mapped());
    };
    take("learning_rate", rule.learning_rate);
    rule.fields(take);
    if (!left.empty()) fail(fmt::format("optimizer '{}' has no setting '{}'", settings.name, left.begin()->first));
    return rule;
  }
  if constexpr (sizeof...(Others) > 0) return make_named<Others...>(settings);
  fail(fmt::format(
      "unknown optimizer '{}'; there are sgd, adam, adamw, adagrad, rowwise_adagrad, lazy_adam, keras_adam, "
      "rmsprop and lbfgs",
      settings.name));
}

} // namespace

void Sgd::operator()(Update& update) const {
  if (nesterov && (momentum <= 0 || dampening != 0)) fail("Nesterov's method needs momentum and no dampening");
  Tensor direction = decayed_gradient(update, weight_decay);
  if (momentum != 0) {
    const Tensor velocity = update.state("momentum_buffer");
    const Tensor added = dampening == 0 ? direction : select(update.step == 1, 1.0, 1 - dampening) * direction;
    update.assign(velocity, momentum * velocity + added);
    direction = nesterov ? direction + momentum * velocity : velocity;
  }
  update.assign(update.parameter, update.parameter - update.rate * direction);
}

void Adam::operator()(Update& update) const {
  const Tensor change = adam_change(update, decayed_gradient(update, weight_decay), beta1, beta2, epsilon);
  update.assign(update.parameter, update.parameter - change);
}

void AdamW::operator()(Update& update) const {
  const Tensor change = adam_change(update, update.gradient, beta1, beta2, epsilon);
  const Tensor kept = weight_decay == 0 ? update.parameter : update.parameter * (1 - update.rate * weight_decay);
  update.assign(update.parameter, kept - change);
}

void Adagrad::operator()(Update& update) const {
  const Tensor gradient = decayed_gradient(update, weight_decay);
  const Tensor total = update.state("sum", initial_accumulator);
  update.assign(total, total + square(gradient));
  const Tensor rate = rate_decay == 0 ? update.rate : update.rate / (1 + (update.step - 1) * rate_decay);
  update.assign(update.parameter, update.parameter - rate * (gradient / (sqrt(total) + epsilon)));
}

void RowwiseAdagrad::operator()(Update& update) const {
  const Shape& shape = update.parameter.shape();
  const int kept = std::min(update.parameter.rank(), 1);
  std::vector<int> in_row(shape.size() - kept);
  std::iota(in_row.begin(), in_row.end(), 1);
  const Tensor squares = square(update.gradient);
  const Tensor total = update.state("row_sum", first(shape, kept), initial_accumulator);
  update.assign(total, total + (in_row.empty() ? squares : mean(squares, in_row)));
  const Tensor rate = update.rate / (sqrt(total) + epsilon);
  const Tensor change = compute(shape, [&](const Indices& at) { return rate(first(at, kept)) * update.gradient(at); });
  update.assign(update.parameter, update.parameter - change);
}

void LazyAdam::operator()(Update& update) const {
  const Tensor change = adam_change(update, update.gradient, beta1, beta2, epsilon, Epsilon::Uncorrected);
  update.assign(update.parameter, update.parameter - change);
}

void KerasAdam::operator()(Update& update) const { LazyAdam{learning_rate, beta1, beta2, epsilon}(update); }

void RmsProp::operator()(Update& update) const {
  require_fraction("alpha", alpha);
  const Tensor gradient = decayed_gradient(update, weight_decay);
  Tensor spread = moving_average(update, "square_avg", alpha, square(gradient));
  // Rounding can take the difference just below zero.
  if (centered) spread = relu(spread - square(moving_average(update, "grad_avg", alpha, gradient)));
  Tensor direction = gradient / (sqrt(spread) + epsilon);
  if (momentum != 0) {
    const Tensor velocity = update.state("momentum_buffer");
    update.assign(velocity, momentum * velocity + direction);
    direction = velocity;
  }
  update.assign(update.parameter, update.parameter - update.rate * direction);
}

void Lbfgs::operator()(Update&) const { fail("L-BFGS trains all parameters together; give it to minimize itself"); }

Optimizer make_optimizer(const OptimizerSettings& settings) {
  return make_named<Sgd, Adam, AdamW, Adagrad, RowwiseAdagrad, LazyAdam, KerasAdam, RmsProp, Lbfgs>(settings);
}

namespace schedule {

RateSchedule warmup(std::int64_t steps, RateSchedule then) {
  require_positive("the length of a warm-up", steps);
  return [steps, then = std::move(then)](const Tensor& updates) {
    return select(updates < steps, (updates + 1) / steps, then ? then(updates - steps) : ones({}));
  };
}

RateSchedule cosine(std::int64_t steps, double final_factor) {
  require_positive("the length of a cosine schedule", steps);
  return [=](const Tensor& updates) {
    return final_factor + (1 - final_factor) * 0.5 * (1 + cos(std::numbers::pi * minimum(updates / steps, 1.0)));
  };
}

RateSchedule step(std::int64_t period, double factor) {
  require_positive("the period of a step schedule", period);
  return [=](const Tensor& updates) { return pow(factor, floor(updates / period)); };
}

} // namespace schedule
} // namespace halograd
