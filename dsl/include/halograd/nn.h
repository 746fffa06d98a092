#pragma once

// A layer is a function that declares its parameters in a step and applies them at once. It reads the size of its input
// from `x`. Its variables are named after the argument `name`, written NAME here, and have PyTorch's names, layouts and
// first values.

#include "halograd/convolution.h"
#include "halograd/ops.h"
#include "halograd/step.h"

namespace halograd::nn {

/// The options of `nn::linear`.
struct LinearOptions {
  bool bias = true;
  Initializer weight_init; ///< left out, uniform within 1 / sqrt(inputs)
  Initializer bias_init;   ///< likewise
};

/// A dense layer from `x` [..., inputs] to [..., outputs]. It declares NAME.weight [outputs, inputs] and NAME.bias
/// [outputs].
Tensor linear(Step& step, std::string_view name, const Tensor& x, std::int64_t outputs,
              const LinearOptions& options = {}, Location where = Location::here());

/// The options of a convolution layer. The first five are those of `ConvOptions`.
struct ConvLayerOptions {
  Window stride = 1;
  Window padding = 0;
  Window dilation = 1;
  std::int64_t groups = 1;
  Window output_padding = 0;
  bool bias = true;
  Initializer weight_init; ///< left out, uniform within 1 / sqrt(fan in)
  Initializer bias_init;   ///< likewise
};

/// A convolution from `x` [batch, in, spatial axes...] to `channels` channels, with a window of `size`. It declares
/// NAME.weight [channels, in / groups, window...] and NAME.bias [channels]. PyTorch's `Conv2d(3, 16, 5, padding=2)` is
/// `nn::conv2d(step, "conv1", x, 16, 5, {.padding = 2})`.
Tensor conv1d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
              const ConvLayerOptions& options = {}, Location where = Location::here());
Tensor conv2d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
              const ConvLayerOptions& options = {}, Location where = Location::here());
/// A transposed convolution, with the same arguments. Its NAME.weight is [in, channels / groups, window...].
Tensor conv_transpose1d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
                        const ConvLayerOptions& options = {}, Location where = Location::here());
Tensor conv_transpose2d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
                        const ConvLayerOptions& options = {}, Location where = Location::here());

/// The options of `nn::batch_norm`.
struct BatchNormOptions {
  double momentum = 0.1; ///< the weight of each batch in the running statistics
  double epsilon = 1e-5;
};

/// Normalises each channel of `x` [batch, channels, ...], and so serves as `BatchNorm1d` and `BatchNorm2d`. It declares
/// NAME.weight, .bias, .running_mean, .running_var and .num_batches_tracked. In training it uses the batch's statistics
/// and moves the running ones. It uses the running ones, and leaves them as they are, outside training, when it is
/// frozen, and when it gets only one value for each channel.
Tensor batch_norm(Step& step, std::string_view name, const Tensor& x, const BatchNormOptions& options = {},
                  Location where = Location::here());
/// Layer normalisation over the last axis. It declares NAME.weight and NAME.bias.
Tensor layer_norm(Step& step, std::string_view name, const Tensor& x, double epsilon = 1e-5,
                  Location where = Location::here());
/// RMS normalisation over the last axis. It declares NAME.weight. PyTorch's default epsilon is 1.19e-7.
Tensor rms_norm(Step& step, std::string_view name, const Tensor& x, double epsilon = 1e-6,
                Location where = Location::here());

/// Looks up the integer `ids` [...], and gives [..., width]. It declares NAME.weight [rows, width], which starts
/// standard normal.
Tensor embedding(Step& step, std::string_view name, const Tensor& ids, std::int64_t rows, std::int64_t width,
                 Location where = Location::here());

/// In training, zeroes each element with this probability and scales up the rest, with a new mask at each call.
/// Elsewhere it gives `x`.
Tensor dropout(Step& step, const Tensor& x, double probability, Location where = Location::here());

/// A GRU, unrolled over axis 1 of `x` [batch, time, inputs], with NAME.weight_ih_l0, .weight_hh_l0, .bias_ih_l0
/// and .bias_hh_l0. Returns every hidden state, [batch, time, hidden]. It starts from `initial`, or from zeros.
Tensor gru(Step& step, std::string_view name, const Tensor& x, std::int64_t hidden, const Tensor& initial = {},
           Location where = Location::here());

/// An element of `sequential`: an activation such as `relu`, a function of a tensor, or a function of the `Step` and a
/// tensor.
class Layer {
public:
  Layer(Tensor (*elementwise)(const Operand&)) : apply_([=](Step&, const Tensor& x) { return elementwise(x); }) {}
  template <class F>
  requires std::is_class_v<F> && std::invocable<const F&, const Tensor&> Layer(F f)
      : apply_([f = std::move(f)](Step&, const Tensor& x) { return f(x); }) {}
  template <std::invocable<Step&, const Tensor&> F> Layer(F f) : apply_(std::move(f)) {}

  Tensor operator()(Step& step, const Tensor& x) const { return apply_(step, x); }

private:
  std::function<Tensor(Step&, const Tensor&)> apply_;
};

/// Applies layers in turn. Layer i declares its variables under "NAME.i", as in PyTorch's Sequential.
Tensor sequential(Step& step, std::string_view name, Tensor x, const std::vector<Layer>& layers,
                  Location where = Location::here());

} // namespace halograd::nn
