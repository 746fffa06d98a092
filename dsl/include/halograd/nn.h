#pragma once

// Layers: functions that declare their parameters in a step, under PyTorch's names, layouts and initialisers.

#include "halograd/convolution.h"
#include "halograd/ops.h"
#include "halograd/step.h"

namespace halograd::nn {

struct LinearOptions {
  bool bias = true;
  Initializer weight_init; ///< left out, uniform within 1 / sqrt(inputs)
  Initializer bias_init;   ///< likewise
};

/// A dense layer on the last axis, with NAME.weight [outputs, inputs] and NAME.bias.
Tensor linear(Step& step, std::string_view name, const Tensor& x, std::int64_t outputs,
              const LinearOptions& options = {}, Location where = Location::here());

struct ConvLayerOptions {
  Window stride = 1;
  Window padding = 0;
  Window dilation = 1;
  std::int64_t groups = 1;
  Window output_padding = 0;
  bool bias = true;
  Initializer weight_init;
  Initializer bias_init;
};

/// Convolutions to `channels` channels with a window of `size`, with NAME.weight and NAME.bias.
Tensor conv1d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
              const ConvLayerOptions& options = {}, Location where = Location::here());
Tensor conv2d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
              const ConvLayerOptions& options = {}, Location where = Location::here());
Tensor conv_transpose1d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
                        const ConvLayerOptions& options = {}, Location where = Location::here());
Tensor conv_transpose2d(Step& step, std::string_view name, const Tensor& x, std::int64_t channels, const Window& size,
                        const ConvLayerOptions& options = {}, Location where = Location::here());

struct BatchNormOptions {
  double momentum = 0.1;
  double epsilon = 1e-5;
};

/// Over all axes but the second, with NAME.weight, .bias, .running_mean and .running_var. In training it uses
/// the batch's statistics and moves the running ones. Elsewhere, and when it is frozen, it uses the running ones.
Tensor batch_norm(Step& step, std::string_view name, const Tensor& x, const BatchNormOptions& options = {},
                  Location where = Location::here());
/// Over the last axis, with NAME.weight and NAME.bias.
Tensor layer_norm(Step& step, std::string_view name, const Tensor& x, double epsilon = 1e-5,
                  Location where = Location::here());
/// Over the last axis, with NAME.weight.
Tensor rms_norm(Step& step, std::string_view name, const Tensor& x, double epsilon = 1e-6,
                Location where = Location::here());

/// Rows of NAME.weight [rows, width], which starts standard normal.
Tensor embedding(Step& step, std::string_view name, const Tensor& ids, std::int64_t rows, std::int64_t width,
                 Location where = Location::here());

/// Dropout in training, with a new mask at each call. Elsewhere, `x`.
Tensor dropout(Step& step, const Tensor& x, double probability, Location where = Location::here());

/// A GRU, unrolled over axis 1 of `x` [batch, time, inputs], with NAME.weight_ih_l0, .weight_hh_l0, .bias_ih_l0
/// and .bias_hh_l0. Returns every hidden state, [batch, time, hidden]. It starts from `initial`, or from zeros.
Tensor gru(Step& step, std::string_view name, const Tensor& x, std::int64_t hidden, const Tensor& initial = {},
           Location where = Location::here());

/// Any function from a tensor to a tensor. It may take the Step first, and then gets a scope of its own.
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
