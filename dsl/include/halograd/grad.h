#pragma once

#include "halograd/tensor.h"

namespace halograd {

/// The gradient of `y`, or of its sum if it is not a scalar, with respect to any f32 tensor `x`. The result is an
/// ordinary tensor of x's shape, which can be differentiated again. It is zero for an input or a variable that `y` does
/// not use. It fails if `x` is a computed tensor that `y` is not made from, such as a second slice of the same input.
Tensor grad(const Tensor& y, const Tensor& x, Location where = Location::here());
/// Several gradients from one backward pass.
std::vector<Tensor> grad(const Tensor& y, const std::vector<Tensor>& xs, Location where = Location::here());

/// Like `grad`, but a gradient is left undefined when `y` does not depend on that tensor.
std::vector<Tensor> grad_if_used(const Tensor& y, const std::vector<Tensor>& xs, Location where = Location::here());

/// Takes the gradient at a value, and returns the gradient of each of that value's inputs.
using GradientRule = std::function<std::vector<Tensor>(const Tensor& gradient)>;
/// `value`, with `rule` in place of its derivative, like a `torch.autograd.Function`. The gradient flows to `inputs`
/// and nowhere else. This rounds with a straight-through gradient: `custom_gradient(round(x), {x}, [](const Tensor& g)
/// { return std::vector{g}; })`.
Tensor custom_gradient(const Tensor& value, const std::vector<Tensor>& inputs, const GradientRule& rule,
                       Location where = Location::here());

} // namespace halograd
