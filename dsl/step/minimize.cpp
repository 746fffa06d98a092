// `minimize`, in terms of `grad` and assignment.

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "dsl/step/parameter_update.h"
#include "halograd/ops.h"

namespace halograd {
namespace {

using detail::Objective;
using detail::ParameterUpdate;
using detail::StepData;
using detail::Trained;
using Role = ir::Variable::Role;

/// The norms are stored anyway, so a bad gradient is named before it spreads to all the others.
void clip(Objective& objective, std::vector<Trained>& trained) {
  const auto check = [&](const std::string& subject, const Tensor& value) {
    require_finite(objective, subject, value);
  };
  Tensor total = zeros({});
  for (const Trained& t : trained) {
    const Tensor squares = sum(square(t.gradient));
    check(fmt::format("the norm of the gradient of '{}'", t.variable->name), squares);
    total = total + squares;
  }
  check("the norm of all gradients", total);
  const Tensor scale = minimum(objective.clip_norm / (sqrt(total) + 1e-6), 1.0);
  for (Trained& t : trained) t.gradient = t.gradient * scale;
}

/// A user's optimizer may turn a non-finite gradient into a finite step, as `sign` does. The check must still fail.
Optimizer showing_bad_gradients(Optimizer optimizer) {
  if (optimizer.settings) return optimizer;
  optimizer.apply = [rule = optimizer.apply](Update& update) {
    rule(update);
    update.assign(update.parameter, update.parameter + update.gradient * 0.0);
  };
  return optimizer;
}

/// Fails if a parameter that the options name would not be trained.
void require_trained(const StepData& step, const Objective& objective, const MinimizeOptions& options) {
  std::vector<Tensor> listed = options.parameters.value_or(std::vector<Tensor>());
  for (const ParameterGroup& group : options.groups)
    listed.insert(listed.end(), group.parameters.begin(), group.parameters.end());
  std::set<ir::VariablePtr> written;
  for (const detail::Write& write : objective.writes) written.insert(write.variable);
  for (const Tensor& tensor : listed) {
    const ir::VariablePtr variable = step.variable_of(tensor);
    if (variable->frozen) {
      fail(fmt::format("'{}' is listed for training, but is frozen; freeze a narrower scope, or list "
                       "trainable_parameters(scope)",
                       variable->name));
    }
    if (!written.contains(variable))
      fail(fmt::format("'{}' is listed for training, but '{}' has no gradient for it", variable->name, objective.name));
  }
}

std::vector<Objective::Group> groups_of(const StepData& step, const Optimizer& optimizer,
                                        const MinimizeOptions& options) {
  std::set<ir::VariablePtr> grouped;
  const auto parameter_of = [&](const Tensor& tensor) {
    ir::VariablePtr variable = step.variable_of(tensor);
    if (variable->role != Role::Parameter) fail(fmt::format("'{}' is not a parameter", variable->name));
    return variable;
  };
  std::vector<Objective::Group> groups{{{}, optimizer}};
  for (const ParameterGroup& group : options.groups) {
    groups.push_back({{}, group.optimizer});
    for (const Tensor& tensor : group.parameters) {
      const ir::VariablePtr& variable = groups.back().parameters.emplace_back(parameter_of(tensor));
      if (!grouped.insert(variable).second) fail(fmt::format("'{}' is in two parameter groups", variable->name));
    }
  }
  const auto add_to_main = [&](const ir::VariablePtr& variable) {
    if (variable->role == Role::Parameter && grouped.insert(variable).second) groups[0].parameters.push_back(variable);
  };
  if (!options.parameters) std::ranges::for_each(step.variables, add_to_main);
  for (const Tensor& tensor : options.parameters.value_or(std::vector<Tensor>())) add_to_main(parameter_of(tensor));
  return groups;
}

/// `wanted`, with a suffix if another objective has that name.
std::string objective_name(const StepData& step, const std::string& wanted) {
  std::set<std::string> used;
  for (const detail::EntryData& entry : step.entries) {
    for (const Objective& objective : entry.objectives) used.insert(objective.name);
  }
  return detail::free_name(wanted, [&](const std::string& name) { return used.contains(name); });
}

} // namespace

void detail::require_finite(Objective& objective, const std::string& subject, const Tensor& value) {
  // A check takes an f32, which a large f64 would overflow.
  const Tensor checked = value.type() == f32 ? value : full({}, cast(select(is_finite(value()), 0.0, value()), f32));
  objective.checks.push_back({.subject = subject, .value = checked.node(), .skips = objective.skip_non_finite});
}

void detail::expand(StepData& step, Objective& objective) {
  if (objective.accumulate < 1) fail(fmt::format("accumulate is {}, but must be positive", objective.accumulate));
  if (!(objective.clip_norm >= 0)) fail(fmt::format("clip_norm is {}, but must not be negative", objective.clip_norm));
  const double main_rate = objective.groups.at(0).optimizer.learning_rate;
  for (const Objective::Group& group : objective.groups) {
    const double rate = group.optimizer.learning_rate;
    if (!std::isfinite(rate) || rate < 0) fail(fmt::format("the learning rate is {}", rate));
    if (main_rate == 0 && rate != 0) fail("a group's rate is a ratio to the main rate, which is 0");
  }

  *step.clock = objective.time;
  const std::optional<OptimizerSettings>& settings = objective.groups[0].optimizer.settings;
  const bool is_lbfgs = settings && settings->name == Lbfgs::name;
  std::vector<Trained> trained = is_lbfgs ? std::vector<Trained>() : gradients_of(step, objective);
  require_finite(objective, fmt::format("'{}'", objective.name), Tensor(objective.loss));
  if (objective.clip_norm > 0) clip(objective, trained);

  const Tensor rate = Tensor(ir::make_variable_read(objective.rate, *step.clock)) * Tensor(objective.rate_factor);
  if (is_lbfgs) expand_lbfgs(step, objective, rate);
  for (const Trained& t : trained) {
    ParameterUpdate update(step, objective, t.variable);
    update.gradient = t.gradient;
    update.rate = rate * (t.variable->rate_multiplier * (main_rate == 0 ? 1 : t.optimizer->learning_rate / main_rate));
    if (t.skips_rows && !t.rows.defined()) update.leave_rows_without_gradient();
    update.run(showing_bad_gradients(*t.optimizer), t.rows);
  }
  *step.clock = objective.time + objective_ticks;
}

void Entry::minimize(const Tensor& loss, const Optimizer& optimizer, const MinimizeOptions& options, Location where) {
  const OperatorScope scope("minimize", where);
  if (loss.rank() != 0 || loss.type() != real_type(loss.type()))
    fail(fmt::format("a loss is an f32 or f64 scalar, not {} {}", to_string(loss.type()), to_string(loss.shape())));
  Objective objective{.name = objective_name(*step_, options.name),
                      .loss = step_->adapted(loss.node()), // this declares the adapters, which the groups then include
                      .groups = groups_of(*step_, optimizer, options),
                      .clip_norm = options.clip_norm,
                      .accumulate = options.accumulate,
                      .skip_non_finite = options.skip_non_finite,
                      .normalization = options.normalization,
                      .state_type = options.state};
  output(objective.name, loss);
  metric(objective.name, loss);

  const std::string prefix = objective.name == "loss" ? "" : objective.name + ".";
  if (step_->by_name.contains(prefix + "learning_rate"))
    fail(fmt::format("the optimizer needs the name '{}learning_rate', which a variable has", prefix));
  const Tensor rate = step_->declare({.name = prefix + "learning_rate", .role = Role::Scalar});
  step_->initialize(rate, constant({}, {static_cast<float>(optimizer.learning_rate)}));
  objective.rate = rate.node()->variable;

  const Tensor calls =
      step_->declare({.name = step_->unused_name(prefix + "step"), .role = Role::Progress, .type = i64});
  const Tensor updates = cast(floor_divide(calls, options.accumulate), f32);
  assign(calls, calls + 1);
  objective.update_number = (updates + 1).node();
  objective.is_update = (calls % options.accumulate == 0).node();
  const Tensor factor = options.schedule ? options.schedule(updates) : ones({});
  if (factor.rank() != 0) fail(fmt::format("the schedule gives shape {}, not a scalar", to_string(factor.shape())));
  objective.rate_factor = factor.node();

  objective.time = *step_->clock;
  detail::expand(*step_, objective);
  require_trained(*step_, objective, options);
  set_training();
  step_->entry(name_).objectives.push_back(std::move(objective));
}

} // namespace halograd
