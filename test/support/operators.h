#pragma once

#include "halograd/dsl.h"

namespace halograd::testing {

/// One row of the table that drives the tests of values, gradients and schedules.
struct OperatorCase {
  struct Argument {
    Shape shape;
    DType type = f32; ///< integers are 0, 1 or 2
  };

  std::string name;
  /// Those whose first extent equals the first argument's share its batch axis.
  std::vector<Argument> arguments;
  std::function<Tensor(const std::vector<Tensor>&)> apply;
  double low = -1; ///< floats are drawn from here to 1
};

const std::vector<OperatorCase>& operator_table();

/// A step whose "predict" gives the operator's value as "y", a weighted sum of it as "total", and that sum's
/// gradient for each f32 argument "N" as "dN". Those arguments have the type `real`.
Step operator_step(const OperatorCase& row, DType real = f32);

} // namespace halograd::testing
