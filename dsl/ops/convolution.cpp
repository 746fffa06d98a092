#include "halograd/convolution.h"

#include <cmath>

#include "dsl/ops/support.h"
#include "halograd/grad.h"

namespace halograd {
namespace {

using Numbers = std::vector<std::int64_t>;

/// Where the windows of an image lie.
struct Sliding {
  Numbers size;
  Numbers stride;
  Numbers padding;
  Numbers dilation;
  bool rounds_up = false;

  std::int64_t reach(std::size_t axis) const { return dilation[axis] * (size[axis] - 1) + 1; }
  Shape taps() const { return {size.begin(), size.end()}; }

  Shape positions(const Tensor& x) const {
    Shape shape;
    for (std::size_t axis = 0; axis < size.size(); ++axis) {
      const Dim dim = ir::named_or_full(x.shape()[2 + axis]);
      const std::int64_t spare = 2 * padding[axis] - reach(axis) + (rounds_up ? stride[axis] - 1 : 0);
      const std::int64_t room = dim.capacity() + spare;
      if (room < 0)
        fail(fmt::format("a window of {} does not fit the padded shape {}", to_string(taps()), to_string(x.shape())));
      // No window starts in the padding after the end.
      const std::int64_t added = rounds_up ? std::min(spare, padding[axis] - 1) : spare;
      shape.push_back((dim + added) / stride[axis] + 1);
    }
    return shape;
  }

  Tensor padded(Tensor x, double value) const {
    for (int axis = 2; axis < x.rank(); ++axis) x = with_named_or_full_axis(x, axis);
    std::vector<Border> borders;
    for (std::size_t axis = 0; axis < size.size(); ++axis)
      borders.push_back({padding[axis], padding[axis] + (rounds_up ? stride[axis] - 1 : 0)});
    return pad(x, borders, value);
  }

  /// The spatial indices in the padded image of one tap of the window at output position `at`.
  Indices source(const Indices& at, const Indices& tap) const {
    Indices result;
    for (std::size_t axis = 0; axis < size.size(); ++axis)
      result.push_back(at[2 + axis] * stride[axis] + tap[axis] * dilation[axis]);
    return result;
  }
};

Sliding conv_sliding(const Tensor& x, const Tensor& weight, const ConvOptions& options, int axes) {
  if (x.rank() != axes + 2 || weight.rank() != axes + 2)
    fail_shapes(x, weight, fmt::format("both need {} axes", axes + 2));
  if (options.groups < 1 || weight.dim(0).capacity() % options.groups != 0)
    fail_shapes(x, weight, fmt::format("the channels do not divide into {} groups", options.groups));
  return {capacities(part(weight.shape(), 2)), options.stride.for_axes(axes, "stride", 1),
          options.padding.for_axes(axes, "padding", 0), options.dilation.for_axes(axes, "dilation", 1)};
}

Tensor with_bias(const Tensor& y, const Tensor& weight, const Tensor& bias) {
  if (!bias.defined()) return y;
  if (capacities(bias.shape()) != Numbers{y.dim(1).capacity()})
    fail_shapes(weight, bias, "each output channel needs one bias");
  return compute(y.shape(), [&](const Indices& at) { return y(at) + bias(at[1]); });
}

Tensor convolve(const Tensor& x, const Tensor& weight, const Sliding& sliding, std::int64_t groups) {
  const std::int64_t inputs = weight.dim(1).capacity();
  const std::int64_t outputs = weight.dim(0).capacity() / groups;
  if (x.dim(1).capacity() != inputs * groups)
    fail_shapes(x, weight, "the weight must be [out, in / groups, window...]");
  const Tensor source = sliding.padded(x, 0);
  return compute(joined({x.dim(0), weight.dim(0)}, sliding.positions(x)), [&](const Indices& at) {
    return sum(part(weight.shape(), 1), [&](const Indices& k) {
      const Expr channel = groups == 1 ? k[0] : at[1] / outputs * inputs + k[0];
      return source(joined({at[0], channel}, sliding.source(at, part(k, 1)))) * weight(joined({at[1]}, k));
    });
  });
}

Tensor conv(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options, int axes) {
  const Sliding sliding = conv_sliding(x, weight, options, axes);
  if (options.output_padding.for_axes(axes, "output_padding", 0) != Numbers(axes, 0))
    fail("only a transposed convolution has output_padding");
  return with_bias(convolve(x, weight, sliding, options.groups), weight, bias);
}

/// A transposed convolution is the gradient of a convolution with respect to its image.
Tensor conv_transpose(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options, int axes) {
  const Sliding sliding = conv_sliding(x, weight, options, axes);
  if (x.dim(1).capacity() != weight.dim(0).capacity())
    fail_shapes(x, weight, "the weight must be [in, out / groups, window...]");
  const Numbers extra = options.output_padding.for_axes(axes, "output_padding", 0);
  Shape shape{x.dim(0), weight.dim(1).capacity() * options.groups};
  for (int axis = 0; axis < axes; ++axis) {
    if (extra[axis] >= sliding.stride[axis]) fail("output_padding must be less than the stride");
    const Dim dim = ir::named_or_full(x.dim(2 + axis));
    shape.push_back(dim * sliding.stride[axis] +
                    (sliding.reach(axis) + extra[axis] - sliding.stride[axis] - 2 * sliding.padding[axis]));
  }
  const Tensor image = zeros(shape);
  return with_bias(grad(convolve(image, weight, sliding, options.groups) * x, image), weight, bias);
}

Sliding pool_sliding(const Tensor& x, const Window& size, const PoolOptions& options, int axes) {
  if (x.rank() != axes + 2)
    fail(fmt::format("shape {} is not [batch, channels] and {} more axes", to_string(x.shape()), axes));
  Sliding sliding{size.for_axes(axes, "the window", 1),
                  (options.stride.values.empty() ? size : options.stride).for_axes(axes, "stride", 1),
                  options.padding.for_axes(axes, "padding", 0), Numbers(axes, 1), options.ceil_mode};
  for (int axis = 0; axis < axes; ++axis) {
    if (2 * sliding.padding[axis] > sliding.size[axis]) fail("padding may be at most half the window");
  }
  return sliding;
}

Tensor max_pool(const Tensor& x, const Sliding& sliding) {
  const Tensor source = sliding.padded(x, -INFINITY);
  return window_maxima(
      joined(first(x.shape(), 2), sliding.positions(x)), sliding.taps(),
      [&](const Indices& at, const Indices& tap) { return source(joined(first(at, 2), sliding.source(at, tap))); });
}

Tensor avg_pool(const Tensor& x, const Sliding& sliding, bool count_padding) {
  const auto window_sums = [&](const Tensor& image) {
    const Tensor source = sliding.padded(image, 0);
    return compute(joined(first(image.shape(), 2), sliding.positions(x)), [&](const Indices& at) {
      return sum(sliding.taps(),
                 [&](const Indices& tap) { return source(joined(first(at, 2), sliding.source(at, tap))); });
    });
  };
  if (count_padding && !sliding.rounds_up)
    return window_sums(x) * (1.0 / static_cast<double>(element_count(sliding.taps())));
  const Tensor sums = window_sums(x);
  return compute(sums.shape(), [&](const Indices& at) {
    Expr count = 1;
    for (std::size_t axis = 0; axis < sliding.size.size(); ++axis) {
      const Expr begin = at[2 + axis] * sliding.stride[axis] - sliding.padding[axis];
      const std::int64_t margin = count_padding ? sliding.padding[axis] : 0;
      count *= minimum(begin + sliding.size[axis], Expr(x.shape()[2 + axis]) + margin) - maximum(begin, -margin);
    }
    return sums(at) / cast(count, real_type(x.type()));
  });
}

} // namespace

Tensor window_maxima(const Shape& shape, const Shape& taps,
                     const std::function<Expr(const Indices& at, const Indices& tap)>& element) {
  const auto number = [&](const Indices& tap) { return ir::row_major_position(tap, taps); };
  const Tensor top = compute(
      shape, [&](const Indices& at) { return max(taps, [&](const Indices& tap) { return element(at, tap); }); });
  const Tensor winner = compute(shape, [&](const Indices& at) {
    return min(taps, [&](const Indices& tap) { return select(element(at, tap) == top(at), number(tap), INT32_MAX); });
  });
  // The value comes from the quick maximum, and the gradient from this equal sum, which picks the winner.
  const Tensor picked = compute(shape, [&](const Indices& at) {
    return sum(taps, [&](const Indices& tap) { return select(winner(at) == number(tap), element(at, tap), 0.0); });
  });
  return custom_gradient(top, {picked}, [](const Tensor& gradient) { return std::vector{gradient}; });
}

Numbers Window::for_axes(int axes, std::string_view name, std::int64_t least) const {
  const bool too_small =
      std::ranges::any_of(values, [&](std::int64_t value) { return value < least || value > max_extent; });
  if (too_small || (values.size() != 1 && std::ssize(values) != axes)) {
    fail(fmt::format("{} is [{}], but needs 1 or {} numbers of at least {}", name, fmt::join(values, ", "), axes,
                     least));
  }
  return values.size() == 1 ? Numbers(axes, values[0]) : values;
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options, Location where) {
  const OperatorScope scope("conv1d", where);
  return conv(x, weight, bias, options, 1);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options, Location where) {
  const OperatorScope scope("conv2d", where);
  return conv(x, weight, bias, options, 2);
}

Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options, Location where) {
  const OperatorScope scope("conv3d", where);
  return conv(x, weight, bias, options, 3);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options,
                        Location where) {
  const OperatorScope scope("conv_transpose1d", where);
  return conv_transpose(x, weight, bias, options, 1);
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options,
                        Location where) {
  const OperatorScope scope("conv_transpose2d", where);
  return conv_transpose(x, weight, bias, options, 2);
}

Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options,
                        Location where) {
  const OperatorScope scope("conv_transpose3d", where);
  return conv_transpose(x, weight, bias, options, 3);
}

Tensor max_pool1d(const Tensor& x, const Window& size, const PoolOptions& options, Location where) {
  const OperatorScope scope("max_pool1d", where);
  return max_pool(x, pool_sliding(x, size, options, 1));
}

Tensor max_pool2d(const Tensor& x, const Window& size, const PoolOptions& options, Location where) {
  const OperatorScope scope("max_pool2d", where);
  return max_pool(x, pool_sliding(x, size, options, 2));
}

Tensor max_pool3d(const Tensor& x, const Window& size, const PoolOptions& options, Location where) {
  const OperatorScope scope("max_pool3d", where);
  return max_pool(x, pool_sliding(x, size, options, 3));
}

Tensor avg_pool1d(const Tensor& x, const Window& size, const PoolOptions& options, Location where) {
  const OperatorScope scope("avg_pool1d", where);
  return avg_pool(x, pool_sliding(x, size, options, 1), options.count_padding);
}

Tensor avg_pool2d(const Tensor& x, const Window& size, const PoolOptions& options, Location where) {
  const OperatorScope scope("avg_pool2d", where);
  return avg_pool(x, pool_sliding(x, size, options, 2), options.count_padding);
}

Tensor avg_pool3d(const Tensor& x, const Window& size, const PoolOptions& options, Location where) {
  const OperatorScope scope("avg_pool3d", where);
  return avg_pool(x, pool_sliding(x, size, options, 3), options.count_padding);
}

} // namespace halograd
