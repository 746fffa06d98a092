#pragma once

#include "halograd/interpreter.h"
#include "halograd/step.h"

namespace halograd {

/// One loss of a step, and the entry points that `expose_gradients` added for it.
struct ExposedLoss {
  std::string entry; ///< that minimizes it
  std::string name;
  std::string value_entry;    ///< returns the loss as "loss", and changes no weight
  std::string gradient_entry; ///< returns each trained parameter's gradient under the parameter's name
};

/// Adds entry points that show what `minimize` computes, so that it can be checked.
std::vector<ExposedLoss> expose_gradients(Step& step);

/// Compares `gradient` with a central difference of the loss, along a random direction of that parameter. The result is
/// their distance, divided by the slope that a gradient of that length typically gives. The interpreter is left
/// unchanged.
double finite_difference_error(Interpreter& interpreter, const ExposedLoss& loss, const Arrays& inputs,
                               const std::string& parameter, const Array& gradient);

} // namespace halograd
