#pragma once

// What optimizers act on: a whole parameter, or some of its rows.

#include "dsl/step/step_data.h"

namespace halograd::detail {

/// Adds state and writes to an objective.
class ParameterUpdate final : public Update {
public:
  ParameterUpdate(StepData& data, Objective& objective, const ir::VariablePtr& variable);

  using Update::state;
  Tensor state(std::string_view name, const Shape& shape, double initial) override;
  void assign(const Tensor& variable, const Tensor& value) override;

  /// Also on the calls that only accumulate.
  void assign_always(const Tensor& variable, const Tensor& value);
  /// Replaces the distinct `rows` of a variable.
  void assign_rows(const Tensor& variable, const Tensor& rows, const Tensor& values);
  /// From now on, assignments pass over each row whose gradient is all zeros.
  void leave_rows_without_gradient();

private:
  StepData& data_;
  Objective& objective_;
  std::string prefix_;
  std::map<std::string, Tensor> states_;
  Tensor has_gradient_;
};

/// Runs an optimizer as if the parameter had only these distinct rows, which are those of `whole.gradient`.
void apply_to_rows(const Optimizer& optimizer, ParameterUpdate& whole, const Tensor& rows);

} // namespace halograd::detail
