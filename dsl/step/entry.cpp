// What an entry point does: outputs, metrics and assignments.

#include <fmt/core.h>

#include "dsl/ir/support.h"
#include "dsl/step/step_data.h"
#include "halograd/ops.h"

namespace halograd {
namespace {

detail::Write user_write(detail::StepData& step, const Tensor& variable, const Operand& value) {
  const ir::VariablePtr target = step.variable_of(variable);
  if (target->role == ir::Variable::Role::Constant) fail(fmt::format("'{}' is a constant", target->name));
  detail::Write write = step.write(variable, value);
  step.adapt(write);
  return write;
}

} // namespace

void Entry::output(std::string_view name, const Tensor& value, Location where) {
  const OperatorScope scope("output", where);
  detail::check_name("an output", name);
  const Tensor own(step_->adapted(value.node()));
  std::vector<ir::EntryPoint::Output>& outputs = step_->entry(name_).outputs;
  if (std::ranges::any_of(outputs, [&](const auto& other) { return other.name == name; }))
    fail(fmt::format("'{}' already has an output '{}'", name_, name));
  // The caller knows only the lengths that it gave, so any other counted axis is filled up with zeros.
  Shape shape = own.shape();
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const bool is_given = ir::is_batch(shape[i]) ? i == 0 : ir::is_named(shape[i]) && shape[i].count()->is_leaf();
    if (!is_given) shape[i] = shape[i].capacity();
  }
  outputs.push_back(
      {std::string(name), compute(shape, [&](const Indices& at) { return cast(own(at), own.type()); }).node()});
}

void Entry::metric(std::string_view name, const Metric& metric, Location where) {
  const OperatorScope scope("metric", where);
  if (metric.terms.empty() || !metric.finish) fail("a metric needs terms and a way to finish");
  std::vector<Tensor> totals;
  std::vector<Tensor> all_state;
  for (const Tensor& term : metric.terms) {
    const auto state = [&](const char* part) {
      return all_state.emplace_back(
          step_->declare({.name = step_->unused_name(fmt::format("{}.{}.{}", name_, name, part)),
                          .role = ir::Variable::Role::Progress,
                          .shape = term.shape()}));
    };
    // Kahan's summation: a plain f32 total would be a percent off after a million batches.
    const Tensor total = totals.emplace_back(state("total"));
    const Tensor excess = state("excess");
    const Tensor added = stop_gradient(term.type() == f64 ? cast(term, f32) : term) - excess;
    const Tensor next = total + added;
    assign(excess, select(is_finite(next), (next - total) - added, 0.0));
    assign(total, next);
  }
  const Tensor result = metric.finish(totals);
  if (result.rank() != 0)
    fail(fmt::format("'{}' finishes with shape {}, not a scalar", name, to_string(result.shape())));
  Entry reader(step_, ir::metrics_entry(name_));
  reader.output(name, cast(result, f32));
  for (const Tensor& state : all_state) reader.assign(state, 0);
}

void Entry::metric(std::string_view name, const Tensor& values, Location where) {
  metric(name, mean_metric(values, where), where);
}

void Entry::assign(const Tensor& variable, const Operand& value) {
  const OperatorScope scope("assign", value.where);
  detail::Write write = user_write(*step_, variable, value);
  step_->entry(name_).writes.push_back(std::move(write));
}

void Entry::set_training() { step_->entry(name_).training = true; }

void Step::assign_on_use(const Tensor& trigger, const Tensor& variable, const Operand& value) {
  const OperatorScope scope("assign_on_use", value.where);
  data_->writes_on_use.push_back(user_write(*data_, variable, value));
  data_->writes_on_use.back().trigger = data_->adapted(trigger.node());
}

Entry Step::entry(std::string_view name, Location where) {
  const OperatorScope scope("entry", where);
  detail::check_name("an entry point", name);
  if (name == ir::initialize_entry) fail("'initialize' is reserved; give the variable an initializer instead");
  return {data_, std::string(name)};
}

void Step::output(std::string_view name, const Tensor& value, Location where) {
  entry(ir::predict_entry).output(name, value, where);
}

void Step::metric(std::string_view name, const Metric& metric, Location where) {
  entry(ir::train_entry).metric(name, metric, where);
  entry(ir::evaluate_entry).metric(name, metric, where);
}

void Step::metric(std::string_view name, const Tensor& values, Location where) {
  metric(name, mean_metric(values, where), where);
}

void Step::assign(const Tensor& variable, const Operand& value) { entry(ir::train_entry).assign(variable, value); }

void Step::minimize(const Tensor& loss, const Optimizer& optimizer, const MinimizeOptions& options, Location where) {
  entry(ir::train_entry).minimize(loss, optimizer, options, where);
  const std::string name = data_->entry(ir::train_entry).objectives.back().name;
  entry(ir::evaluate_entry).output(name, loss, where);
  entry(ir::evaluate_entry).metric(name, loss, where);
}

} // namespace halograd
