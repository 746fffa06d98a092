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

Standardized standardize_by(const Tensor& x, const Averager& average, const Tensor& weight, const Tensor& bias,
                            double epsilon) {
  const Moments found = moments(x, average);
  const Tensor& centre = found.mean;
  const Tensor& spread = found.variance;
  const Tensor inverse = rsqrt(spread + epsilon);
  const Tensor unit = (x - centre) * inverse;
  // The closed form takes two reductions side by side, where the chain rule would take three in a row.
  const auto through = [&](const Tensor& g) { return g - average(g) - unit * average(g * unit); };
  const auto is_per_mean = [&](const Tensor& t) { return t.defined() && t.shape() == centre.shape(); };
  if (is_per_mean(weight) && is_per_mean(bias)) {
    Axes axes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (ir::is_unit(centre.dim(axis))) axes.list.push_back(axis);
    }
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

/// Each channel gets its group's mean, so that no large tensor has groups among its axes and any layout suits it.
Tensor group_means(const Tensor& x, std::int64_t size) {
  Axes positions;
  for (int axis = 2; axis < x.rank(); ++axis) positions.list.push_back(axis);
  const Tensor own = x.rank() > 2 ? mean(x, positions, keep_dims) : x;
  return compute(own.shape(), [&](const Indices& at) {
    return sum(size, [&](Index i) { return own(with(at, 1, at[1] / size * size + i)); }) *
           (1.0 / static_cast<double>(size));
  });
}

} // namespace

Standardized standardize(const Tensor& x, const Axes& axes, const Tensor& weight, const Tensor& bias, double epsilon,
                         Location where) {
  const OperatorScope scope("standardize", where);
  return standardize_by(x, mean_over(axes), weight, bias, epsilon);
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
  const auto average = [&](const Tensor& t) { return group_means(t, x.dim(1).capacity() / groups); };
  const auto for_each_channel = [&](const Tensor& t) {
    if (capacities(t.shape()) != capacities({x.dim(1)}))
      fail_shapes(x, t, "each channel needs one weight and one bias");
    return reshape(t, with(Shape(x.rank(), 1), 1, x.dim(1)));
  };
  Tensor y = standardize_by(with_full_axis(x, 1), average, {}, {}, epsilon).value;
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
