#include "halograd/gradient_check.h"

#include <cmath>
#include <random>

#include "dsl/step/step_data.h"
#include "halograd/grad.h"

namespace halograd {

// An objective under a user-defined optimizer is stored expanded, and is known by the check on the output that holds
// its loss.
std::vector<ir::EntryPoint::Output> detail::losses_of(const EntryData& entry) {
  std::vector<ir::EntryPoint::Output> losses;
  for (const detail::Objective& objective : entry.objectives) losses.push_back({objective.name, objective.loss});
  for (const ir::Check& check : entry.checks) {
    for (const ir::EntryPoint::Output& output : entry.outputs) {
      const std::vector<ir::NodePtr> source = ir::operands(*output.value);
      const bool is_wide = output.value->type == f64; // its check is of an f32 made from it
      if (!check.position && source == (is_wide ? ir::operands(*check.value) : std::vector{check.value}))
        losses.push_back(output);
    }
  }
  return losses;
}

std::vector<ExposedLoss> expose_gradients(Step& step) {
  const std::vector<Tensor> parameters = step.trainable_parameters();
  std::vector<ExposedLoss> exposed;
  const std::vector<detail::EntryData> entries = step.data().entries; // a copy, since more are added below
  for (const detail::EntryData& entry : entries) {
    for (const auto& [name, node] : losses_of(entry)) {
      const ExposedLoss& loss =
          exposed.emplace_back(ExposedLoss{entry.name, name, "value of " + name, "gradient of " + name});
      const std::vector<Tensor> gradients = grad_if_used(Tensor(node), parameters);
      Entry value = step.entry(loss.value_entry);
      Entry slopes = step.entry(loss.gradient_entry);
      value.set_training();
      slopes.set_training();
      value.output("loss", Tensor(node));
      for (std::size_t i = 0; i < parameters.size(); ++i) {
        if (gradients[i].defined()) slopes.output(parameters[i].node()->variable->name, gradients[i]);
      }
    }
  }
  return exposed;
}

double finite_difference_error(Interpreter& interpreter, const ExposedLoss& loss, const Arrays& inputs,
                               const std::string& parameter, const Array& gradient) {
  constexpr double distance = 1e-7; // short enough to cross no kink, and long enough for float64
  const Arrays start = interpreter.variables;
  std::mt19937_64 random(gradient.elements.size());
  std::vector<double> direction(gradient.elements.size());
  double slope = 0;
  double squared_length = 0;
  for (std::size_t i = 0; i < direction.size(); ++i) {
    direction[i] = random() % 2 == 0 ? 1 : -1;
    slope += direction[i] * gradient.elements[i].real;
    squared_length += gradient.elements[i].real * gradient.elements[i].real;
  }
  const auto loss_at = [&](double shift) {
    std::vector<ir::Scalar>& values = interpreter.variables.at(parameter).elements;
    for (std::size_t i = 0; i < values.size(); ++i) values[i].real += shift * direction[i];
    const double value = interpreter.run(loss.value_entry, inputs).at("loss").elements[0].real;
    interpreter.variables = start;
    return value;
  };
  const double above = loss_at(distance);
  const double measured = (above - loss_at(-distance)) / (2 * distance);
  return std::abs(measured - slope) /
         std::max({std::sqrt(squared_length), std::abs(measured), 1e-4 * std::abs(above), 1e-30});
}

} // namespace halograd
