#include "halograd/nn.h"

#include <cmath>

#include "dsl/ops/support.h"
#include "halograd/sparse.h"

namespace halograd::nn {
namespace {

/// `chosen`, or else PyTorch's default for a layer in which each output has `fan_in` inputs.
Initializer or_default(const Initializer& chosen, std::int64_t fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  return chosen ? chosen : init::uniform(-bound, bound);
}

/// A layer's parameters are f64 if its input is.
Tensor parameter_for(const Tensor& x, Step& step, std::string_view name, const Shape& shape, const Initializer& first) {
  return step.parameter(name, shape, first, real_type(x.type()));
}

using Convolution = Tensor (*)(const Tensor&, const Tensor&, const Tensor&, const ConvOptions&, Location);

Tensor conv_layer(Step& step, std::string_view name, const Tensor& x, std::int64_t channels,
                  const std::vector<std::int64_t>& size, const ConvLayerOptions& options, Convolution convolution,
                  bool transposed) {
  const Scope scope = step.scope(name);
  const std::int64_t inputs = x.dim(1).capacity();
  const std::int64_t groups = options.groups;
  if (groups < 1 || inputs % groups != 0 || channels % groups != 0)
    fail(fmt::format("{} channels in and {} out do not divide into {} groups", inputs, channels, groups));
  const Shape shape = joined(transposed ? Shape{inputs, channels / groups} : Shape{channels, inputs / groups},
                             Shape(size.begin(), size.end()));
  const std::int64_t fan_in = element_count(part(shape, 1));
  const Tensor weight = parameter_for(x, step, "weight", shape, or_default(options.weight_init, fan_in));
  const Tensor bias =
      options.bias ? parameter_for(x, step, "bias", {channels}, or_default(options.bias_init, fan_in)) : Tensor();
  return as_layer(step,
                  convolution(x, weight, bias,
                              {options.stride, options.padding, options.dilation, groups, options.output_padding}, {}));
}

} // namespace

Tensor linear(Step& step, std::string_view name, const Tensor& x, std::int64_t outputs, const LinearOptions& options,
              Location where) {
  const OperatorScope operator_scope("nn::linear", where);
  const Scope scope = step.scope(name);
  const std::int64_t inputs = x.dim(-1).capacity();
  const Tensor weight = parameter_for(x, step, "weight", {outputs, inputs}, or_default(options.weight_init, inputs));
  const Tensor bias =
      options.bias ? parameter_for(x, step, "bias", {outputs}, or_default(options.bias_init, inputs)) : Tensor();
  return as_layer(step, halograd::linear(x, weight, bias));
}

Tensor conv1d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
              const ConvLayerOptions& options, Location where) {
  const OperatorScope scope("nn::conv1d", where);
  return conv_layer(step, name, x, channels, size.for_axes(1, "the window", 1), options, halograd::conv1d, false);
}

Tensor conv2d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
              const ConvLayerOptions& options, Location where) {
  const OperatorScope scope("nn::conv2d", where);
  return conv_layer(step, name, x, channels, size.for_axes(2, "the window", 1), options, halograd::conv2d, false);
}

Tensor conv3d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
              const ConvLayerOptions& options, Location where) {
  const OperatorScope scope("nn::conv3d", where);
  return conv_layer(step, name, x, channels, size.for_axes(3, "the window", 1), options, halograd::conv3d, false);
}

Tensor conv_transpose1d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
                        const ConvLayerOptions& options, Location where) {
  const OperatorScope scope("nn::conv_transpose1d", where);
  return conv_layer(step, name, x, channels, size.for_axes(1, "the window", 1), options, halograd::conv_transpose1d,
                    true);
}

Tensor conv_transpose2d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
                        const ConvLayerOptions& options, Location where) {
  const OperatorScope scope("nn::conv_transpose2d", where);
  return conv_layer(step, name, x, channels, size.for_axes(2, "the window", 1), options, halograd::conv_transpose2d,
                    true);
}

Tensor conv_transpose3d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
                        const ConvLayerOptions& options, Location where) {
  const OperatorScope scope("nn::conv_transpose3d", where);
  return conv_layer(step, name, x, channels, size.for_axes(3, "the window", 1), options, halograd::conv_transpose3d,
                    true);
}

Tensor batch_norm(Step& step, std::string_view name, const Tensor& x, const BatchNormOptions& options, Location where) {
  const OperatorScope operator_scope("nn::batch_norm", where);
  const Scope scope = step.scope(name);
  const Shape channels{x.dim(1)};
  const Tensor weight = parameter_for(x, step, "weight", channels, init::ones());
  const Tensor bias = parameter_for(x, step, "bias", channels, init::zeros());
  const Tensor running_mean = step.state("running_mean", channels, weight.type());
  const Tensor running_var = step.state("running_var", channels, weight.type(), init::ones());
  const Tensor batches = step.counter("num_batches_tracked");

  const auto spread = [&](const Tensor& t) { return reshape(t, with(Shape(x.rank(), 1), 1, x.dim(1))); };
  const Tensor scale = weight * rsqrt(running_var + options.epsilon);
  const Tensor settled = (x - spread(running_mean)) * spread(scale) + spread(bias);

  std::vector<int> axes;
  Expr count = 1.0;
  for (int axis = 0; axis < x.rank(); axis += axis == 0 ? 2 : 1) {
    axes.push_back(axis);
    count = count * cast(x.dim(axis), weight.type());
  }
  const Standardized batch = standardize(x, axes, spread(weight), spread(bias), options.epsilon);
  // One value has no spread to measure, so it is normalised as in evaluation and changes no statistics.
  const bool may_be_one =
      std::ranges::all_of(part(x.shape(), 2), [](const Dim& dim) { return dim.is_counted() || dim == 1; });
  const auto if_several = [&](const Tensor& several, const Tensor& one) {
    return may_be_one ? select(full({}, count > 1), several, one) : several;
  };
  const auto track = [&](const Tensor& running, const Tensor& value) {
    const Tensor moved = (1 - options.momentum) * running + options.momentum * reshape(value, channels);
    step.assign_on_use(batch.value, running, if_several(moved, running));
  };
  track(running_mean, batch.mean);
  track(running_var, batch.variance * full({}, count / maximum(count - 1, 1)));
  step.assign_on_use(batch.value, batches, if_several(batches + 1, batches));
  return as_layer(step, select(step.training(weight), if_several(batch.value, settled), settled));
}

Tensor layer_norm(Step& step, std::string_view name, const Tensor& x, double epsilon, Location where) {
  const OperatorScope operator_scope("nn::layer_norm", where);
  const Scope scope = step.scope(name);
  const Tensor weight = parameter_for(x, step, "weight", {x.dim(-1)}, init::ones());
  return as_layer(step,
                  halograd::layer_norm(x, weight, parameter_for(x, step, "bias", {x.dim(-1)}, init::zeros()), epsilon));
}

Tensor rms_norm(Step& step, std::string_view name, const Tensor& x, double epsilon, Location where) {
  const OperatorScope operator_scope("nn::rms_norm", where);
  const Scope scope = step.scope(name);
  return as_layer(step, halograd::rms_norm(x, parameter_for(x, step, "weight", {x.dim(-1)}, init::ones()), epsilon));
}

Tensor embedding(Step& step, std::string_view name, const Tensor& ids, std::int64_t rows, std::int64_t width,
                 Location where) {
  return embedding(step, name, ids, rows, width, EmbeddingOptions(), where);
}

Tensor dropout(Step& step, const Tensor& x, double probability, Location where) {
  const OperatorScope scope("nn::dropout", where);
  return select(step.training(), halograd::dropout(x, probability, step.random_key()), x);
}

Tensor group_norm(Step& step, std::string_view name, const Tensor& x, std::int64_t groups, double epsilon,
                  Location where) {
  const OperatorScope operator_scope("nn::group_norm", where);
  const Scope scope = step.scope(name);
  const Tensor weight = parameter_for(x, step, "weight", {x.dim(1)}, init::ones());
  return as_layer(step, halograd::group_norm(x, groups, weight,
                                             parameter_for(x, step, "bias", {x.dim(1)}, init::zeros()), epsilon));
}

Tensor sequential(Step& step, std::string_view name, Tensor x, const std::vector<Layer>& layers, Location where) {
  const Scope outer = step.scope(name, where);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const Scope inner = step.scope(std::to_string(i), where);
    x = layers[i](step, x);
    if (!x.defined()) {
      const OperatorScope scope("nn::sequential", where);
      fail(fmt::format("layer {} returned no tensor", i));
    }
  }
  return x;
}

} // namespace halograd::nn
