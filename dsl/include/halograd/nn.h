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
Tensor conv3d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
              const ConvLayerOptions& options = {}, Location where = Location::here());
/// A transposed convolution, with the same arguments. Its NAME.weight is [in, channels / groups, window...].
Tensor conv_transpose1d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
                        const ConvLayerOptions& options = {}, Location where = Location::here());
Tensor conv_transpose2d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
                        const ConvLayerOptions& options = {}, Location where = Location::here());
Tensor conv_transpose3d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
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

/// Group normalisation of `x` [batch, channels, ...]. It declares NAME.weight and NAME.bias [channels].
Tensor group_norm(Step& step, std::string_view name, const Tensor& x, std::int64_t groups, double epsilon = 1e-5,
                  Location where = Location::here());

/// Looks up the integer `ids` [...], and gives [..., width]. It declares NAME.weight [rows, width], which starts
/// standard normal.
Tensor embedding(Step& step, std::string_view name, const Tensor& ids, std::int64_t rows, std::int64_t width,
                 Location where = Location::here());

/// In training, zeroes each element with this probability and scales up the rest, with a new mask at each call.
/// Elsewhere it gives `x`.
Tensor dropout(Step& step, const Tensor& x, double probability, Location where = Location::here());

/// The options of the recurrent layers.
struct RecurrentOptions {
  int layers = 1;
  bool bidirectional = false;
  bool bias = true;
  double dropout = 0; ///< of each layer's output but the last, in training
  bool relu = false;  ///< for `nn::rnn`, in place of tanh
  /// Integers [batch], each from 1 to the length of the time axis, as for `pack_padded_sequence`. Inputs past an
  /// example's length are ignored, its outputs there are 0, and its reverse direction starts at its own end.
  Tensor lengths;
  Tensor hidden; ///< the first state, [layers * directions, batch, width]; left out, zeros
  Tensor cell;   ///< the same for an LSTM's cell
};

/// The result of a recurrent layer. As a tensor, it is the last layer's output at every step, [batch, time, directions
/// * width].
struct Recurrent : Tensor {
  /// Internal: a tensor can be assigned to a variable of this type.
  using Tensor::operator=;

  Tensor hidden; ///< the state after each example's last step, [layers * directions, batch, width]
  Tensor cell;   ///< the same for an LSTM's cell
};

/// PyTorch's `LSTM`, `GRU` and `RNN` with `batch_first=True`, over `x` [batch, time, inputs], with a state of `width`
/// features. Layer K declares NAME.weight_ih_lK, .weight_hh_lK, .bias_ih_lK and .bias_hh_lK, and for its second
/// direction the same with `_reverse`. The time axis may be a named one.
Recurrent lstm(Step& step, std::string_view name, const Tensor& x, std::int64_t width,
               const RecurrentOptions& options = {}, Location where = Location::here());
Recurrent gru(Step& step, std::string_view name, const Tensor& x, std::int64_t width,
              const RecurrentOptions& options = {}, Location where = Location::here());
Recurrent rnn(Step& step, std::string_view name, const Tensor& x, std::int64_t width,
              const RecurrentOptions& options = {}, Location where = Location::here());
/// A GRU of one layer that starts from `initial` [batch, width].
template <std::derived_from<Tensor> T>
Recurrent gru(Step& step, std::string_view name, const Tensor& x, std::int64_t width, const T& initial,
              Location where = Location::here()) {
  RecurrentOptions options;
  options.hidden = initial;
  return gru(step, name, x, width, options, where);
}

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
