#pragma once

// What optimizers act on: gradients, and a whole parameter or some of its rows.

#include "dsl/step/step_data.h"
#include "dsl/step/stored_forms.h"

namespace halograd::detail {

struct Trained {
  ir::VariablePtr variable;
  const Optimizer* optimizer;
  Tensor gradient;
  Tensor rows;             ///< if defined, the gradient is of just these rows
  bool skips_rows = false; ///< the optimizer leaves alone the rows that were not looked up
};

/// One for each of the objective's parameters that is not frozen and that the loss depends on. With accumulation, the
/// gradient is that of all calls since the last update as one batch, and the objective gets the state for that.
std::vector<Trained> gradients_of(StepData& step, Objective& objective);

/// State that a step file can do without, since expanding the objective makes it again.
Tensor declare_state(StepData& data, Objective& objective, const std::string& name, const Shape& shape, double initial,
                     DType type = f32);

/// Makes the objective fail, or skip its batch, unless the scalar is finite.
void require_finite(Objective& objective, const std::string& subject, const Tensor& value);

/// Adds the state and the writes of one call of L-BFGS.
void expand_lbfgs(StepData& step, Objective& objective, const Tensor& rate);

/// Adds state and writes to an objective.
class ParameterUpdate final : public Update {
public:
  ParameterUpdate(StepData& data, Objective& objective, const ir::VariablePtr& variable);

  using Update::state;
  Tensor state(std::string_view name, const Shape& shape, double initial) override;
  void assign(const Tensor& variable, const Tensor& value) override;

  /// The parameter and a state tensor, in the forms that they are stored in.
  StoredForm stored_parameter();
  StoredForm stored_state(std::string_view name, const Shape& shape, double initial);

  /// Applies an optimizer, once `gradient` and `rate` are set. If `rows` is defined, the optimizer sees only those
  /// distinct rows, which are the gradient's.
  void run(const Optimizer& optimizer, const Tensor& rows);
  /// Replaces the distinct `rows` of a variable.
  void assign_rows(const Tensor& variable, const Tensor& rows, const Tensor& values);
  /// From now on, assignments pass over each row whose gradient is all zeros.
  void leave_rows_without_gradient();

private:
  Tensor typed_state(const std::string& name, const Shape& shape, double initial, DType type);
  void count_updates(std::size_t first_write, const Tensor& rows);

  StepData& data_;
  Objective& objective_;
  std::string prefix_;
  std::map<std::string, Tensor> states_;
  Tensor has_gradient_;
};

} // namespace halograd::detail
