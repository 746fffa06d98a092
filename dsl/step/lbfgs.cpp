// L-BFGS with a backtracking line search, of which each call makes one trial. The parameters always hold the last point
// that was accepted.

#include <fmt/core.h>

#include "dsl/ir/support.h"
#include "dsl/step/parameter_update.h"
#include "halograd/grad.h"
#include "halograd/ops.h"
#include "halograd/scan.h"

namespace halograd::detail {
namespace {

constexpr double enough_decrease = 1e-4; // of what the slope promises: Armijo's condition
constexpr double still_steep = 0.9;      // of the slope before, after which a longer step is tried
constexpr double shortest_trial = 1e-10; // of the rate; after that the search starts afresh

/// One parameter's part of each vector.
struct Coordinates {
  Tensor value;
  Tensor direction;
  Tensor last_gradient;
  Tensor steps; ///< the oldest first, and zeros until the history is full
  Tensor changes;
  Tensor trial;
  Tensor gradient; ///< at the trial
};

void require_plain(const Objective& objective) {
  const auto& parameters = objective.groups[0].parameters;
  const auto is_scaled = [](const ir::VariablePtr& variable) { return variable->rate_multiplier != 1; };
  if (objective.groups.size() > 1 || objective.clip_norm > 0 || objective.accumulate > 1 ||
      std::ranges::any_of(parameters, is_scaled) || objective.state_type != OptimizerState::Full ||
      objective.normalization != GradientNormalization::Sum)
    fail("L-BFGS takes no groups, rate multipliers, clipping, accumulation, normalization or narrow state");
}

std::vector<Coordinates> declare_coordinates(StepData& step, Objective& objective, std::int64_t history) {
  std::vector<Tensor> values;
  for (const ir::VariablePtr& variable : objective.groups[0].parameters) {
    if (!variable->frozen) values.emplace_back(ir::make_variable_read(variable, *step.clock));
  }
  const std::vector<Tensor> used = grad_if_used(Tensor(objective.loss), values);
  std::vector<Coordinates> all;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!used[i].defined()) continue;
    const ir::Variable& variable = *values[i].node()->variable;
    if (size_of(variable.type) == 2) fail(fmt::format("L-BFGS needs f32 or f64, and '{}' has 16 bits", variable.name));
    const auto state = [&](const char* name, const Shape& shape) {
      return declare_state(step, objective, variable.name + name, shape, 0, variable.type);
    };
    const Shape rows = inserted(variable.shape, 0, history);
    all.push_back({values[i], state(".direction", variable.shape), state(".last_grad", variable.shape),
                   state(".old_steps", rows), state(".old_changes", rows)});
  }
  if (all.empty()) fail("the loss has no gradient for any parameter that is being trained");
  return all;
}

/// Sets the trials and their gradients, and returns the loss there.
Tensor try_step(std::vector<Coordinates>& all, const ir::NodePtr& loss, const Tensor& length) {
  std::vector<Tensor> trials;
  std::map<ir::VariablePtr, ir::NodePtr> moved;
  for (Coordinates& own : all) {
    own.trial = trials.emplace_back(cast(own.value + length * own.direction, own.value.type()));
    moved[own.value.node()->variable] = own.trial.node();
  }
  const auto trial_of = [&](const ir::NodePtr& node) {
    return node->kind == ir::Node::Kind::Variable && moved.contains(node->variable) ? moved.at(node->variable)
                                                                                    : nullptr;
  };
  Tensor there(ir::with_replaced({loss}, trial_of, {}).front());
  const std::vector<Tensor> gradients = grad(there, trials);
  for (std::size_t i = 0; i < all.size(); ++i) all[i].gradient = gradients[i];
  return there;
}

/// All parameters' parts side by side. With `rows`, each part has a first axis that stays.
Tensor joined_parts(const std::vector<Coordinates>& all, Tensor Coordinates::*member, std::int64_t rows = 0) {
  std::vector<Tensor> parts;
  for (const Coordinates& own : all) {
    const Dim size = element_count(own.value.shape());
    parts.push_back(reshape(own.*member, rows > 0 ? Shape{rows, size} : Shape{size}));
  }
  return concat(parts, -1);
}

/// The estimate of the inverse Hessian times `gradient`, by the two-loop recursion.
Tensor preconditioned(const Tensor& gradient, const Tensor& steps, const Tensor& changes) {
  const Tensor curvatures = sum(steps * changes, 1);
  const Tensor inverses = select(curvatures > 0, 1.0 / curvatures, 0.0);
  const auto take_out = [](const std::vector<Tensor>& rest, const std::vector<Tensor>& pair) {
    const Tensor share = pair[2] * sum(pair[0] * rest[0]);
    return Scanned{{rest[0] - share * pair[1]}, {share}};
  };
  const auto put_back = [](const std::vector<Tensor>& result, const std::vector<Tensor>& pair) {
    return Scanned{{result[0] + (pair[3] - pair[2] * sum(pair[1] * result[0])) * pair[0]}, {}};
  };
  const Scanned first = scan({gradient}, {steps, changes, inverses}, take_out, {.axis = 0, .reverse = true});
  const Tensor latest = pick(curvatures, 0, -1);
  const Tensor scale =
      select(latest > 0, latest / sum(square(pick(changes, 0, -1))), 1.0 / maximum(sum(abs(gradient)), 1.0));
  return scan({scale * first.carries[0]}, {steps, changes, inverses, first.outputs[0]}, put_back, {.axis = 0})
      .carries[0];
}

} // namespace

void expand_lbfgs(StepData& step, Objective& objective, const Tensor& rate) {
  require_plain(objective);
  const auto history = static_cast<std::int64_t>(objective.groups[0].optimizer.settings->values.at("history"));
  if (history < 1) fail(fmt::format("history is {}, but must be positive", history));
  std::vector<Coordinates> all = declare_coordinates(step, objective, history);
  const Tensor length =
      declare_state(step, objective, all[0].value.node()->variable->name + ".step_length", {}, 0, objective.loss->type);
  const Tensor loss(objective.loss);
  const Tensor trial_loss = try_step(all, objective.loss, length);

  const Tensor gradient = joined_parts(all, &Coordinates::gradient);
  const Tensor direction = joined_parts(all, &Coordinates::direction);
  const Tensor last_gradient = joined_parts(all, &Coordinates::last_gradient);
  const Tensor slope = sum(last_gradient * direction);
  const Tensor trial_slope = sum(gradient * direction);
  const Tensor starts_afresh = slope == 0 || length <= shortest_trial * rate;
  const Tensor is_accepted =
      starts_afresh || (trial_loss <= loss + enough_decrease * length * slope && is_finite(trial_slope));
  // Only a pair of positive curvature keeps the estimate positive definite.
  const Tensor sizes = sqrt(sum(square(direction)) * sum(square(gradient - last_gradient)));
  const Tensor is_remembered = is_accepted && trial_slope - slope > 1e-10 * sizes;
  const auto assign = [&](const Tensor& variable, const Tensor& value) {
    objective.writes.push_back(step.write(variable, value));
  };
  const auto remember = [&](const Tensor& rows, const Tensor& newest) {
    const Tensor shifted = slice(concat({rows, unsqueeze(newest, 0)}, 0), 0, 1, history + 1);
    assign(rows, select(starts_afresh, 0.0, select(is_remembered, shifted, rows)));
  };
  for (const Coordinates& own : all) {
    remember(own.steps, length * own.direction);
    remember(own.changes, own.gradient - own.last_gradient);
  }

  const Tensor proposed = -preconditioned(gradient, joined_parts(all, &Coordinates::steps, history),
                                          joined_parts(all, &Coordinates::changes, history));
  // Near a flat minimum the curvatures underflow. Without a direction, the next call starts afresh.
  const Tensor next = select(is_finite(sum(abs(proposed))), proposed, 0.0);
  std::int64_t start = 0;
  for (const Coordinates& own : all) {
    const std::int64_t end = start + element_count(own.value.shape());
    const Tensor part = reshape(slice(next, 0, std::exchange(start, end), end), own.value.shape());
    assign(own.value, select(is_accepted, own.trial, own.value));
    assign(own.direction, select(is_accepted, part, own.direction));
    assign(own.last_gradient, select(is_accepted, own.gradient, own.last_gradient));
  }
  // After a failed trial comes the lowest point of a parabola through what is known.
  const Tensor lowest = -0.5 * slope * length / (trial_loss - loss - slope * length);
  const Tensor shorter = length * select(lowest > 0.1, minimum(lowest, 0.5), 0.1);
  const Tensor is_too_short = !starts_afresh && trial_slope < still_steep * slope;
  assign(length, select(is_accepted, select(is_too_short, maximum(2 * length, rate), rate), shorter));
}

} // namespace halograd::detail
