#pragma once

// The gradients that an objective's optimizers are given.

#include "dsl/step/step_data.h"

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

} // namespace halograd::detail
