// Operators on images, which are [batch, images, height, width, channels] here.

#include <cmath>

#include "dsl/import/operators.h"
#include "halograd/grad.h"

namespace halograd::detail {
namespace {

using schema::Options;

constexpr int height_axis = 2;
constexpr int channel_axis = 4;

Tensor image(const Call& call, int input) {
  Tensor x = call.input(input);
  if (x.rank() != 5)
    fail(fmt::format("shape {} is not [images, height, width, channels]", to_string(part(x.shape(), 1))));
  return x;
}

Tensor filter(const Call& call) {
  Tensor weights = call.fixed(1);
  if (weights.rank() != 4)
    fail(fmt::format("its filter has shape {}, and needs four axes", to_string(weights.shape())));
  return weights;
}

/// Where the windows lie, along the height and then the width.
struct Windows {
  using Pair = std::array<std::int64_t, 2>;

  Windows(const Shape& x, int padding, Pair size, Pair stride, Pair dilation = {1, 1})
      : size(size), stride(stride), dilation(dilation) {
    if (padding != 0 && padding != 1) fail(fmt::format("its padding {} is neither SAME nor VALID", padding));
    for (const int axis : {0, 1}) {
      if (std::min({size.at(axis), stride.at(axis), dilation.at(axis)}) < 1)
        fail("its window, stride and dilation must be positive");
      const std::int64_t extent = x[height_axis + axis].capacity();
      const std::int64_t reach = (size.at(axis) - 1) * dilation.at(axis) + 1;
      if (reach > (padding == 0 ? most_example_elements : extent))
        fail(fmt::format("a window of {} does not fit an image of {}", reach, extent));
      const std::int64_t count = (extent - (padding == 0 ? 1 : reach)) / stride.at(axis) + 1;
      const std::int64_t total = std::max<std::int64_t>((count - 1) * stride.at(axis) + reach - extent, 0);
      positions.emplace_back(count);
      borders.push_back({total / 2, total - total / 2});
    }
  }

  Tensor padded(const Tensor& x, double value) const { return pad(x, joined(borders, {Border()}), value); }
  Shape shape(const Tensor& x, const Dim& channels) const {
    return joined(joined(first(x.shape(), 2), positions), {channels});
  }

  /// The element of the padded image under a tap of the window at `at`.
  Expr under(const Tensor& padded, const Indices& at, const Index& row, const Index& column,
             const Expr& channel) const {
    return padded(at[0], at[1], at[2] * stride[0] + row * dilation[0], at[3] * stride[1] + column * dilation[1],
                  channel);
  }

  Pair size;
  Pair stride;
  Pair dilation;
  Shape positions;
  std::vector<Border> borders;
};

template <class Table> Windows filter_windows(const Shape& x, const Tensor& weights, const Table& options) {
  Windows::Pair dilation = {1, 1};
  if constexpr (requires { options.dilation_h(); }) dilation = {options.dilation_h(), options.dilation_w()};
  return {x,
          options.padding(),
          {weights.dim(1).capacity(), weights.dim(2).capacity()},
          {options.stride_h(), options.stride_w()},
          dilation};
}

Tensor finished(const Tensor& y, const Call& call, int bias, int activation) {
  return activated(call.has(bias) ? y + reshape(call.fixed(bias), {y.dim(channel_axis)}) : y, activation);
}

/// `weights` is [out, height, width, in / groups].
Tensor convolve(const Tensor& x, const Tensor& weights, const Windows& windows) {
  const std::int64_t inputs = weights.dim(3).capacity();
  const std::int64_t groups = x.dim(channel_axis).capacity() / inputs;
  if (x.dim(channel_axis).capacity() % inputs != 0 || weights.dim(0).capacity() % groups != 0)
    fail_shapes(x, weights, "the filter's last axis is for the image's channels");
  const Tensor padded = windows.padded(x, 0);
  return compute(windows.shape(x, weights.dim(0)), [&](const Indices& at) {
    const Expr group = groups == 1 ? Expr(0) : at[channel_axis] / (weights.dim(0).capacity() / groups) * inputs;
    return sum(part(weights.shape(), 1), [&](Index row, Index column, Index channel) {
      return windows.under(padded, at, row, column, group + channel) * weights(at[channel_axis], row, column, channel);
    });
  });
}

Results convolution(const Call& call) {
  const auto& options = call.options<schema::ConvOptions>(Options::Conv);
  const Tensor x = image(call, 0);
  const Tensor weights = filter(call);
  return finished(convolve(x, weights, filter_windows(x.shape(), weights, options)), call, 2, options.activation());
}

Results depthwise_convolution(const Call& call) {
  const auto& options = call.options<schema::DepthwiseOptions>(Options::Depthwise);
  const Tensor x = image(call, 0);
  const Tensor weights = filter(call);
  const std::int64_t multiplier = weights.dim(3).capacity() / x.dim(channel_axis).capacity();
  if (weights.dim(0) != 1 || weights.dim(3) != multiplier * x.dim(channel_axis).capacity())
    fail_shapes(x, weights, "the filter must be [1, height, width, a multiple of the channels]");
  const Windows windows = filter_windows(x.shape(), weights, options);
  const Tensor padded = windows.padded(x, 0);
  const Tensor y = compute(windows.shape(x, weights.dim(3)), [&](const Indices& at) {
    return sum({weights.dim(1), weights.dim(2)}, [&](Index row, Index column) {
      return windows.under(padded, at, row, column, at[channel_axis] / multiplier) *
             weights(0, row, column, at[channel_axis]);
    });
  });
  return finished(y, call, 2, options.activation());
}

/// The gradient of a convolution with respect to its image.
Results transposed_convolution(const Call& call) {
  const auto& options = call.options<schema::TransposeConvOptions>(Options::TransposeConv);
  const Numbers size = call.integers(0);
  const Tensor weights = filter(call);
  const Tensor x = image(call, 2);
  if (size.size() != 4) fail("its output's shape needs four numbers");
  const Tensor result = zeros({x.dim(0), x.dim(1), size[1], size[2], weights.dim(0)});
  const Tensor forward =
      convolve(result, permute(weights, {3, 1, 2, 0}), filter_windows(result.shape(), weights, options));
  if (forward.shape() != x.shape())
    fail_shapes(x, result, "its filter and strides do not lead from the first to the second");
  return finished(grad(forward * x, result), call, 3, options.activation());
}

OperatorRule pooling(std::string_view name, bool takes_maximum) {
  return {name, [takes_maximum](const Call& call) {
            const auto& options = call.options<schema::PoolOptions>(Options::Pool);
            const Tensor x = image(call, 0);
            const Windows windows(x.shape(), options.padding(), {options.window_h(), options.window_w()},
                                  {options.stride_h(), options.stride_w()});
            const auto reduced = [&](const Tensor& source) {
              const Tensor padded = windows.padded(source, takes_maximum ? -INFINITY : 0);
              return [&windows, padded](const Indices& at, const Indices& tap) {
                return windows.under(padded, at, tap[0], tap[1], at[channel_axis]);
              };
            };
            const Shape taps = {windows.size[0], windows.size[1]};
            const Shape shape = windows.shape(x, x.dim(channel_axis));
            if (takes_maximum) return activated(window_maxima(shape, taps, reduced(x)), options.activation());
            const auto sums = [&](const Tensor& source) {
              const auto element = reduced(source);
              return compute(windows.shape(source, source.dim(channel_axis)), [&](const Indices& at) {
                return sum(taps, [&](const Indices& tap) { return element(at, tap); });
              });
            };
            // An average is over the cells inside the image.
            return activated(sums(x) / sums(ones({1, 1, x.dim(2), x.dim(3), 1})), options.activation());
          }};
}

/// `x` at these places along an axis.
Tensor at_places(const Tensor& x, int axis, const std::vector<std::int32_t>& places) {
  const Tensor table = constant({places.size()}, i32, std::as_bytes(std::span(places)));
  return compute(with(x.shape(), axis, places.size()), [&](const Indices& at) {
    return x(with(at, axis, minimum(maximum(table(at[axis]), 0), x.dim(axis).capacity() - 1)));
  });
}

/// Places are worked out in f32, as TensorFlow Lite does, since a tie may round either way.
Tensor resized(Tensor x, const Numbers& size, bool interpolates, bool align_corners, bool half_pixel_centers) {
  constexpr std::int64_t longest = 1 << 16;
  if (size.size() != 2 || std::ranges::min(size) < 1 || std::ranges::max(size) > longest)
    fail(fmt::format("its size must be two numbers from 1 to {}", longest));
  for (const int axis : {height_axis, height_axis + 1}) {
    const std::int64_t count = size[axis - height_axis];
    const std::int64_t ends = align_corners && count > 1 ? 1 : 0;
    const float scale = static_cast<float>(x.dim(axis).capacity() - ends) / static_cast<float>(count - ends);
    const float half = half_pixel_centers ? 0.5F : 0;
    std::array<std::vector<std::int32_t>, 2> places;
    std::vector<float> fractions;
    for (std::int64_t i = 0; i < count; ++i) {
      const float place = (static_cast<float>(i) + half) * scale - (interpolates ? half : 0);
      places[0].push_back(
          static_cast<std::int32_t>(!interpolates && align_corners ? std::round(place) : std::floor(place)));
      places[1].push_back(static_cast<std::int32_t>(std::ceil(place)));
      fractions.push_back(place - std::floor(place));
    }
    const Tensor low = at_places(x, axis, places[0]);
    Shape along(x.rank() - axis, 1);
    along[0] = count;
    x = interpolates ? low + (at_places(x, axis, places[1]) - low) * constant(along, fractions) : low;
  }
  return x;
}

Results resize_bilinear(const Call& call) {
  const auto& options = call.options<schema::BilinearOptions>(Options::Bilinear);
  return resized(image(call, 0), call.integers(1), true, options.align_corners() != 0,
                 options.half_pixel_centers() != 0);
}

Results resize_nearest(const Call& call) {
  const auto& options = call.options<schema::FlagOptions>(Options::Nearest);
  return resized(image(call, 0), call.integers(1), false, options.first() != 0, options.second() != 0);
}

} // namespace

std::vector<OperatorRule> image_rules() {
  return {{"CONV_2D", convolution, {1, 2}, {{2, 1}}},
          {"DEPTHWISE_CONV_2D", depthwise_convolution, {1, 2}, {{2, 1, -1}}},
          {"TRANSPOSE_CONV", transposed_convolution, {1, 3}, {{3, 1}}},
          pooling("MAX_POOL_2D", true),
          pooling("AVERAGE_POOL_2D", false),
          {"RESIZE_BILINEAR", resize_bilinear},
          {"RESIZE_NEAREST_NEIGHBOR", resize_nearest}};
}

} // namespace halograd::detail
