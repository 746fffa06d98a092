// Operators on images, which are [batch, images, height, width, channels] here.

#include <cmath>

#include "dsl/import/tflite/operators.h"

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

template <class Table> operators::Attributes window_attributes(const Table& options) {
  if (options.padding() != 0 && options.padding() != 1)
    fail(fmt::format("its padding {} is neither SAME nor VALID", options.padding()));
  operators::Attributes attributes = {{"channels_last", 1},
                                      {"auto_pad", options.padding() == 0 ? "SAME_UPPER" : "VALID"},
                                      {"strides", Numbers{options.stride_h(), options.stride_w()}}};
  if constexpr (requires { options.dilation_h(); })
    attributes["dilations"] = Numbers{options.dilation_h(), options.dilation_w()};
  return attributes;
}

/// `weights` is [out, height, width, in / groups].
template <class Table> Tensor convolve(const Call& call, const Tensor& weights, const Table& options) {
  const Tensor x = image(call, 0);
  operators::Attributes attributes = window_attributes(options);
  attributes["group"] = std::max<std::int64_t>(x.dim(channel_axis).capacity() / weights.dim(3).capacity(), 1);
  return activated(call.apply("Conv", {x, weights, call.has(2) ? call.fixed(2) : Tensor()}, attributes),
                   options.activation());
}

Results convolution(const Call& call) {
  return convolve(call, filter(call), call.options<schema::ConvOptions>(Options::Conv));
}

Results depthwise_convolution(const Call& call) {
  const Tensor weights = filter(call);
  if (weights.dim(0) != 1)
    fail_shapes(image(call, 0), weights, "the filter must be [1, height, width, a multiple of the channels]");
  return convolve(call, permute(weights, {3, 1, 2, 0}), call.options<schema::DepthwiseOptions>(Options::Depthwise));
}

Results transposed_convolution(const Call& call) {
  const auto& options = call.options<schema::TransposeConvOptions>(Options::TransposeConv);
  const Numbers size = call.integers(0);
  if (size.size() != 4) fail("its output's shape needs four numbers");
  operators::Attributes attributes = window_attributes(options);
  attributes["output_shape"] = Numbers{size[1], size[2]};
  const Tensor y = call.apply(
      "ConvTranspose", {image(call, 2), permute(filter(call), {3, 1, 2, 0}), call.has(3) ? call.fixed(3) : Tensor()},
      attributes);
  return activated(y, options.activation());
}

OperatorRule pooling(std::string_view name, const char* shared) {
  return {name, [shared](const Call& call) {
            const auto& options = call.options<schema::PoolOptions>(Options::Pool);
            operators::Attributes attributes = window_attributes(options);
            attributes["kernel_shape"] = Numbers{options.window_h(), options.window_w()};
            return activated(call.apply(shared, {image(call, 0)}, attributes), options.activation());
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
          pooling("MAX_POOL_2D", "MaxPool"),
          pooling("AVERAGE_POOL_2D", "AveragePool"),
          {"RESIZE_BILINEAR", resize_bilinear},
          {"RESIZE_NEAREST_NEIGHBOR", resize_nearest}};
}

} // namespace halograd::detail
