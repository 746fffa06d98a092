#include "halograd/gradient_check.h"

#include <cmath>
#include <random>

#include "dsl/step/step_data.h"
#include "halograd/grad.h"

namespace halograd {

std::vector<ExposedLoss> expose_gradients(Step& step) {
  std::vector<ExposedLoss> exposed;
  const std::vector<detail::EntryData> entries = step.data().entries; // a copy, since more are added below
  for (const detail::EntryData& entry : entries) {
    for (const detail::Objective& objective : entry.objectives) {
      const ExposedLoss& loss = exposed.emplace_back(
          ExposedLoss{entry.name, objective.name, "value of " + objective.name, "gradient of " + objective.name});
      std::vector<Tensor> parameters;
      for (const detail::Objective::Group& group : objective.groups) {
        for (const ir::VariablePtr& variable : group.parameters) {
          if (!variable->frozen) parameters.push_back(step.tensor(variable->name));
        }
      }
      const std::vector<Tensor> gradients = grad(Tensor(objective.loss), parameters);
      Entry value = step.entry(loss.value_entry);
      Entry slopes = step.entry(loss.gradient_entry);
      value.set_training();
      slopes.set_training();
      value.output("loss", Tensor(objective.loss));
      for (std::size_t i = 0; i < parameters.size(); ++i)
        slopes.output(parameters[i].node()->variable->name, gradients[i]);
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
