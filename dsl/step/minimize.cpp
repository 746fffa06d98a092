// `minimize`, in terms of `grad` and assignment.

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "dsl/autodiff/row_gradient.h"
#include "dsl/step/parameter_update.h"
#include "halograd/ops.h"

namespace halograd {
namespace {

using detail::Objective;
using detail::ParameterUpdate;
using detail::StepData;
using Role = ir::Variable::Role;

struct Trained {
  ir::VariablePtr variable;
  const Optimizer* optimizer;
  Tensor gradient;
  Tensor rows;             ///< if defined, the gradient is of just these rows
  bool skips_rows = false; ///< the optimizer leaves alone the rows that were not looked up
};

/// Keeps the gradient as rows if it can, and else makes it whole.
void take_gradient(Trained& t, const ir::SplitGradient& split, const Objective& objective) {
  t.gradient = split.whole;
  if (split.lookups.empty()) return;
  const auto add = [&](const Tensor& part) { t.gradient = t.gradient.defined() ? t.gradient + part : part; };
  t.skips_rows = t.optimizer->is_sparse && !split.whole.defined();
  const bool stays_sparse = t.skips_rows && objective.accumulate == 1;
  if (!stays_sparse && objective.normalization == GradientNormalization::Sum) {
    for (const ir::Lookup& lookup : split.lookups) add(ir::as_whole(lookup));
    return;
  }
  ir::RowGradient merged = ir::merge_rows(split.lookups);
  if (objective.normalization == GradientNormalization::Mean) {
    merged.values = compute(merged.values.shape(),
                            [&](const Indices& at) { return merged.values(at) * (1.0 / merged.uses(at[0])); });
  }
  if (stays_sparse) t.rows = merged.rows;
  add(stays_sparse ? merged.values : ir::as_whole(merged, t.variable->shape));
}

std::vector<Trained> with_gradients(const StepData& step, const Objective& objective) {
  std::vector<Trained> trained;
  std::vector<Tensor> parameters;
  std::vector<Tensor> tables;
  for (const Objective::Group& group : objective.groups) {
    for (const ir::VariablePtr& variable : group.parameters) {
      if (variable->frozen) continue;
      trained.push_back({variable, &group.optimizer});
      parameters.emplace_back(ir::make_variable_read(variable, *step.clock));
      if (group.optimizer.is_sparse || objective.normalization == GradientNormalization::Mean)
        tables.push_back(parameters.back());
    }
  }
  const std::vector<ir::SplitGradient> gradients = ir::split_gradients(Tensor(objective.loss), parameters, tables);
  const auto has_lookups = [](const ir::SplitGradient& gradient) { return !gradient.lookups.empty(); };
  const auto is_frozen = [](const ir::VariablePtr& variable) { return variable->frozen; };
  if (objective.normalization == GradientNormalization::Mean && std::ranges::none_of(gradients, has_lookups) &&
      std::ranges::none_of(step.variables, is_frozen)) {
    fail("GradientNormalization::Mean needs a parameter that is looked up by id; look up the table itself, and scale "
         "the rows afterwards");
  }
  for (std::size_t i = 0; i < trained.size(); ++i) take_gradient(trained[i], gradients[i], objective);
  std::erase_if(trained, [](const Trained& t) { return !t.gradient.defined(); });
  if (trained.empty()) fail("the loss has no gradient for any parameter that is being trained");
  return trained;
}

Tensor sum_over(const std::vector<Trained>& trained, const std::function<Tensor(const Tensor&)>& term) {
  Tensor total = zeros({});
  for (const Trained& t : trained) total = total + sum(term(t.gradient));
  return total;
}

void accumulate_gradients(StepData& step, Objective& objective, std::vector<Trained>& trained) {
  for (Trained& t : trained) {
    ParameterUpdate update(step, objective, t.variable);
    const Tensor pending = update.state("grad_sum");
    const Tensor total = pending + t.gradient;
    update.assign_always(pending, select(Tensor(objective.is_update), 0.0, total));
    t.gradient = total * (1.0 / objective.accumulate);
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
  if (!options.parameters) std::for_each(step.variables.begin(), step.variables.end(), add_to_main);
  for (const Tensor& tensor : options.parameters.value_or(std::vector<Tensor>())) add_to_main(parameter_of(tensor));
  return groups;
}

/// `wanted`, with a suffix if another objective has that name.
std::string objective_name(const StepData& step, const std::string& wanted) {
  std::set<std::string> used;
  for (const detail::EntryData& entry : step.entries) {
    for (const Objective& objective : entry.objectives) used.insert(objective.name);
  }
  std::string name = wanted;
  for (int n = 2; used.contains(name); ++n) name = fmt::format("{}_{}", wanted, n);
  return name;
}

} // namespace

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
  std::vector<Trained> trained = with_gradients(step, objective);
  objective.checks.push_back(
      {.subject = fmt::format("'{}'", objective.name), .value = objective.loss, .skips = objective.skip_non_finite});
  if (objective.skip_non_finite) {
    const Tensor worst = sum_over(trained, [](const Tensor& g) { return select(is_finite(g), 0.0, g); });
    objective.checks.push_back({.subject = "a gradient", .value = worst.node(), .skips = true});
  }
  if (objective.accumulate > 1) accumulate_gradients(step, objective, trained);
  if (objective.clip_norm > 0) {
    const Tensor norm = sqrt(sum_over(trained, [](const Tensor& g) { return square(g); }));
    const Tensor scale = minimum(objective.clip_norm / (norm + 1e-6), 1.0);
    for (Trained& t : trained) t.gradient = t.gradient * scale;
  }

  const Tensor rate = Tensor(ir::make_variable_read(objective.rate, *step.clock)) * Tensor(objective.rate_factor);
  for (const Trained& t : trained) {
    ParameterUpdate update(step, objective, t.variable);
    update.gradient = t.gradient;
    update.step = Tensor(objective.update_number);
    update.rate = rate * (t.variable->rate_multiplier * (main_rate == 0 ? 1 : t.optimizer->learning_rate / main_rate));
    if (t.rows.defined()) {
      apply_to_rows(*t.optimizer, update, t.rows);
      continue;
    }
    if (t.skips_rows) update.leave_rows_without_gradient();
    t.optimizer->apply(update);
  }
  *step.clock = objective.time + objective_ticks;
}

void Entry::minimize(const Tensor& loss, const Optimizer& optimizer, const MinimizeOptions& options, Location where) {
  const OperatorScope scope("minimize", where);
  if (loss.rank() != 0 || loss.type() != f32) {
    fail(fmt::format("a loss is an f32 scalar, not {} {}", to_string(loss.type()), to_string(loss.shape())));
  }
  Objective objective{.name = objective_name(*step_, options.name),
                      .loss = loss.node(),
                      .groups = groups_of(*step_, optimizer, options),
                      .clip_norm = options.clip_norm,
                      .accumulate = options.accumulate,
                      .skip_non_finite = options.skip_non_finite,
                      .normalization = options.normalization};
  output(objective.name, loss);
  metric(objective.name, loss);

  const std::string prefix = objective.name == "loss" ? "" : objective.name + ".";
  if (step_->by_name.contains(prefix + "learning_rate")) {
    fail(fmt::format("the optimizer needs the name '{}learning_rate', which a variable has", prefix));
  }
  const Tensor rate = step_->declare({.name = prefix + "learning_rate", .role = Role::Scalar});
  step_->initialize(rate, constant({}, {static_cast<float>(optimizer.learning_rate)}));
  objective.rate = rate.node()->variable;

  const Tensor calls =
      step_->declare({.name = step_->unused_name(prefix + "step"), .role = Role::Progress, .type = i64});
  const Tensor updates = cast(calls / options.accumulate, f32);
  assign(calls, calls + 1);
  objective.update_number = (updates + 1).node();
  objective.is_update = (calls % options.accumulate == 0).node();
  const Tensor factor = options.schedule ? options.schedule(updates) : ones({});
  if (factor.rank() != 0) fail(fmt::format("the schedule gives shape {}, not a scalar", to_string(factor.shape())));
  objective.rate_factor = factor.node();

  objective.time = *step_->clock;
  detail::expand(*step_, objective);
  set_training();
  step_->entry(name_).objectives.push_back(std::move(objective));
}

} // namespace halograd
