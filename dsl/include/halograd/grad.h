#pragma once

#include "halograd/tensor.h"

namespace halograd {

/// The gradient of `y`, or of its sum if it is not a scalar, with respect to any f32 tensor `x`. The result
/// is an ordinary tensor of x's shape, and zero where `y` does not depend on `x`. It fails if `x` is a computed tensor
/// that `y` is not made from, such as a second slice of the same input.
Tensor grad(const Tensor& y, const Tensor& x, Location where = Location::here());
/// Several gradients from one backward pass.
std::vector<Tensor> grad(const Tensor& y, const std::vector<Tensor>& xs, Location where = Location::here());

/// Like `grad`, but a gradient is left undefined when `y` does not depend on that tensor.
std::vector<Tensor> grad_if_used(const Tensor& y, const std::vector<Tensor>& xs, Location where = Location::here());

/// From the gradient at a value, the gradients of its inputs.
using GradientRule = std::function<std::vector<Tensor>(const Tensor& gradient)>;
/// `value`, with `rule` in place of its derivative. Gradient flows to `inputs` and nowhere else.
Tensor custom_gradient(const Tensor& value, const std::vector<Tensor>& inputs, const GradientRule& rule,
                       Location where = Location::here());

} // namespace halograd
