#include <algorithm>

#include "dsl/ops/support.h"
#include "halograd/grad.h"

namespace halograd {
namespace {

Axes last_axes(const Tensor& x, const Tensor& weight) {
  const int count = weight.defined() ? weight.rank() : 1;
  if (weight.defined() &&
      (count < 1 || count > x.rank() || capacities(part(x.shape(), x.rank() - count)) != capacities(weight.shape()))) {
    fail_shapes(x, weight, "the weight must have the shape of the last axes");
  }
  Axes axes;
  for (int axis = -count; axis < 0; ++axis) axes.list.push_back(axis);
  return axes;
}

} // namespace

Standardized standardize(const Tensor& x, const Axes& axes, const Tensor& weight, const Tensor& bias, double epsilon,
                         Location where) {
  const OperatorScope scope("standardize", where);
  const Moments found = moments(x, axes);
  const Tensor& centre = found.mean;
  const Tensor& spread = found.variance;
  const Tensor inverse = rsqrt(spread + epsilon);
  const Tensor unit = (x - centre) * inverse;
  // The closed form takes two reductions side by side, where the chain rule would take three in a row.
  const auto through = [&](const Tensor& g) {
    return g - mean(g, axes, keep_dims) - unit * mean(g * unit, axes, keep_dims);
  };
  const auto is_per_mean = [&](const Tensor& t) { return t.defined() && t.shape() == centre.shape(); };
  if (is_per_mean(weight) && is_per_mean(bias)) {
    // As in batch norm, the same two sums then give all three gradients.
    const auto gradients = [&](const Tensor& g) {
      return std::vector{inverse * weight * through(g), sum(g * unit, axes, keep_dims), sum(g, axes, keep_dims)};
    };
    return {custom_gradient(unit * weight + bias, {x, weight, bias}, gradients), centre, spread};
  }
  Tensor value = custom_gradient(unit, {x}, [&](const Tensor& g) { return std::vector{inverse * through(g)}; });
  if (weight.defined()) value = value * broadcast_to(weight, x.shape());
  if (bias.defined()) value = value + broadcast_to(bias, x.shape());
  return {value, centre, spread};
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon, Location where) {
  const OperatorScope scope("layer_norm", where);
  return standardize(x, last_axes(x, weight), weight, bias, epsilon).value;
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon, Location where) {
  const OperatorScope scope("rms_norm", where);
  const Tensor unit = x * rsqrt(mean(square(x), last_axes(x, weight), keep_dims) + epsilon);
  return weight.defined() ? unit * weight : unit;
}

Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& weight, const Tensor& bias, double epsilon,
                  Location where) {
  const OperatorScope scope("group_norm", where);
  if (x.rank() < 2 || groups < 1 || !x.dim(1).divisible_by(groups))
    fail(fmt::format("axis 1 of shape {} does not divide into {} groups", to_string(x.shape()), groups));
  const Tensor grouped = reshape(x, inserted(with(x.shape(), 1, x.dim(1).over(groups)), 1, groups));
  Axes axes;
  for (int axis = 2; axis < grouped.rank(); ++axis) axes.list.push_back(axis);
  const auto for_each_channel = [&](const Tensor& t) {
    if (capacities(t.shape()) != capacities({x.dim(1)}))
      fail_shapes(x, t, "each channel needs one weight and one bias");
    return reshape(t, with(Shape(x.rank(), 1), 1, x.dim(1)));
  };
  Tensor y = reshape(standardize(grouped, axes, {}, {}, epsilon).value, x.shape());
  if (weight.defined()) y *= for_each_channel(weight);
  return bias.defined() ? y + for_each_channel(bias) : y;
}

Tensor normalize(const Tensor& x, const std::vector<float>& mean, const std::vector<float>& deviation, int axis,
                 Location where) {
  const OperatorScope scope("normalize", where);
  if (std::ranges::any_of(deviation, [](float d) { return !(d > 0); })) fail("a deviation is not positive");
  const auto along_axis = [&](const std::vector<float>& values) {
    return values.size() == 1 ? full({}, values[0])
                              : constant(with(Shape(x.rank(), 1), x.axis(axis), x.dim(axis)), values);
  };
  return (x - along_axis(mean)) / along_axis(deviation);
}

Tensor bucketize(const Tensor& x, const std::vector<float>& boundaries, Location where) {
  const OperatorScope scope("bucketize", where);
  if (boundaries.empty() || !std::ranges::is_sorted(boundaries)) fail("the boundaries must ascend");
  const Tensor edges = constant({boundaries.size()}, boundaries);
  return compute(x.shape(),
                 [&](const Indices& at) { return sum(edges.dim(0), [&](Index i) { return !(x(at) <= edges(i)); }); });
}

} // namespace halograd
