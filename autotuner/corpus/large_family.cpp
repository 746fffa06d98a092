// A few layers at a time of the models that people bring. A whole model would take longer to time, and only repeat
// them.

#include "autotuner/corpus/designer.h"

namespace halograd::tuning {
namespace {

class LargeDesigner : Designer {
public:
  explicit LargeDesigner(const std::string& name) : Designer(name) {}

  Step attention_block() {
    const std::int64_t head_width = chance(0.5) ? 64 : chance(0.5) ? 32 : 16 * (3 + below(6));
    const std::int64_t sharing = chance(0.3) ? 2 + below(2) : 1;
    const std::int64_t heads = sharing * std::max<std::int64_t>(size(256, 1024) / head_width / sharing, 1);
    const std::int64_t width = heads * head_width;
    const std::int64_t context = width_between(48, 640);
    const std::int64_t examples = count_for(8.0 * context * width * width, 32);
    const Tensor x = step_.input("x", {examples, context, width});
    const Tensor input = norm(x);
    const bool rotates = chance(0.4);
    const auto part = [&](std::int64_t count, bool is_value) {
      const Tensor flat = frozen_linear(input, count * head_width);
      const Tensor split = transpose(reshape(flat, {x.dim(0), context, count, head_width}), 1, 2);
      return rotates && !is_value ? rotary_embedding(split) : split;
    };
    const Tensor queries = part(heads, false);
    const Tensor keys = part(heads / sharing, false);
    const Tensor values = part(heads / sharing, true);
    const Tensor mixed = attention(queries, keys, values, {.causal = chance(0.6)});
    return finish_tokens(x + frozen_linear(reshape(transpose(mixed, 1, 2), x.shape()), width));
  }

  Step feed_forward() {
    const std::int64_t width = width_between(256, 1024);
    const bool is_gated = chance(0.4);
    const std::int64_t hidden = is_gated ? 64 * std::llround(between(2, 3.5) * width / 64) : (3 + below(2)) * width;
    const std::int64_t tokens = std::max<std::int64_t>(count_for(3.0 * width * hidden, 2048), 96);
    const Tensor x = step_.input("x", {1, 8 * (tokens / 8), width});
    const Tensor input = norm(x);
    const Tensor up = frozen_linear(input, hidden);
    const Tensor inner = is_gated ? silu(up) * frozen_linear(input, hidden) : chance(0.5) ? gelu(up) : gelu_tanh(up);
    return finish_tokens(x + frozen_linear(inner, width));
  }

  Step vocabulary() {
    const std::int64_t width = width_between(128, 640);
    const std::int64_t words = size(8000, 50000);
    const std::int64_t tokens = std::max<std::int64_t>(count_for(0.8 * width * words, 1024), 96);
    const Tensor logits = frozen_linear(norm(step_.input("x", {tokens, width})), words);
    adapt();
    step_.minimize(cross_entropy(logits, step_.input("label", {tokens}, i32)), AdamW{});
    return step_;
  }

  Step bottleneck() {
    const bool has_stem = chance(0.2);
    const std::int64_t side = has_stem ? 4 * size(24, 56) : chance(0.5) ? 7 << below(4) : size(6, 60);
    const std::int64_t inner = has_stem ? 64 : width_between(2400.0 / side, 4400.0 / side);
    const std::int64_t positions = side * side / (has_stem ? 16 : 1);
    const std::int64_t examples = std::max<std::int64_t>(count_for(40.0 * positions * inner * inner, 16), 2);
    Tensor x = step_.input("x", {examples, has_stem ? 3 : 8, side, side});
    x = has_stem ? max_pool2d(relu(convolve(x, inner, 7, 2)), 3, {.stride = 2, .padding = 1})
                 : relu(convolve(x, (chance(0.7) ? 4 : 2) * inner, 1));
    const std::int64_t stride = !has_stem && side >= 12 && chance(0.3) ? 2 : 1;
    const Tensor narrow = relu(convolve(x, inner, 1));
    const Tensor wide = convolve(relu(convolve(narrow, inner, 3, stride)), 4 * inner, 1);
    return finish(mean(relu(wide + (wide.shape() == x.shape() ? x : convolve(x, 4 * inner, 1, stride))), {2, 3}));
  }

  Step inverted_residual() {
    const std::int64_t side = size(4, 72);
    const std::int64_t expansion = 3 + below(4);
    const std::int64_t channels = 8 * std::max<std::int64_t>(std::llround(between(40, 110) / side), 2);
    Tensor x = convolve(step_.input("x", {size(4, 16), 3, 2 * side, 2 * side}), channels, 3, 2);
    for (int block = 0; block < 2; ++block) {
      const std::int64_t stride = block == 1 && side >= 8 && chance(0.6) ? 2 : 1;
      const Tensor wide = clamp(convolve(x, expansion * channels, 1), 0, 6);
      const Tensor mixed = clamp(convolve(wide, expansion * channels, chance(0.8) ? 3 : 5, stride, true), 0, 6);
      x = block == 0 ? x + convolve(mixed, channels, 1) : convolve(mixed, channels + 8 * (1 + below(4)), 1);
    }
    return finish(mean(x, {2, 3}));
  }

  Step encoder_and_decoder() {
    const std::int64_t side = 8 * size(3, 12);
    const std::int64_t channels = 8 * size(1.5, 8);
    const std::int64_t examples = std::max<std::int64_t>(count_for(150.0 * side * side * channels * channels, 16), 2);
    const bool has_groups = chance(0.6);
    const auto layer = [&](const Tensor& x, std::int64_t outputs) {
      const Tensor y = nn::conv2d(step_, "conv", x, outputs, 3, {.padding = 1, .bias = false});
      return has_groups ? silu(nn::group_norm(step_, "norm", y, 8)) : relu(nn::batch_norm(step_, "norm", y));
    };
    const Tensor fine = layer(step_.input("x", {examples, 3, side, side}), channels);
    const Tensor coarse = layer(layer(max_pool2d(fine, 2), 2 * channels), 2 * channels);
    const Tensor grown = chance(0.5) ? nn::conv_transpose2d(step_, "grow", coarse, channels, 2, {.stride = 2})
                                     : interpolate(coarse, {.scale = 2, .mode = Interpolation::Linear});
    const Tensor out = nn::conv2d(step_, "out", layer(concat({fine, grown}, 1), channels), 1 + below(3), 1);
    step_.minimize(mse_loss(out, step_.input("y", out.shape())), optimizer());
    return step_;
  }

  Step wide() {
    const std::int64_t inputs = size(200, 2000);
    const std::int64_t first = size(300, 2000);
    Tensor x = step_.input("x", {count_for(3.0 * inputs * first, 4096), inputs});
    x = activate(nn::linear(step_, "dense", x, first));
    return finish(activate(nn::linear(step_, "dense", x, size(150, 800))));
  }

  Step recurrent() {
    const std::int64_t width = size(48, 320);
    const std::int64_t examples = size(4, 64);
    const std::int64_t length = std::max<std::int64_t>(count_for(50.0 * examples * width * width, 300), 12);
    const Tensor x = step_.input("x", {examples, length, size(3, 64)});
    const nn::RecurrentOptions options = {.layers = 1 + static_cast<int>(below(2))};
    return finish(
        mean(chance(0.65) ? nn::lstm(step_, "cell", x, width, options) : nn::gru(step_, "cell", x, width, options), 1));
  }

private:
  /// Real models' widths are mostly multiples of 32.
  std::int64_t width_between(double low, double high) {
    const std::int64_t unit = chance(0.6) ? 64 : chance(0.7) ? 32 : 8;
    return unit * std::max<std::int64_t>(std::llround(between(low, high) / static_cast<double>(unit)), 1);
  }

  /// How many of something give a forward pass that is of real size, and still quick to time.
  std::int64_t count_for(double flops_each, double most) {
    return near(std::clamp(between(6e8, 2.4e9) / flops_each, 1.0, most));
  }

  Tensor norm(const Tensor& x) {
    return is_centred_ ? nn::layer_norm(step_, "norm", x) : nn::rms_norm(step_, "norm", x);
  }

  /// A layer that `adapt` may freeze.
  Tensor frozen_linear(const Tensor& x, std::int64_t outputs) {
    const Scope scope = step_.scope("base");
    return nn::linear(step_, "dense", x, outputs, {.bias = is_centred_});
  }

  void adapt() {
    constexpr std::array types = {FrozenType::BF16, FrozenType::F16, FrozenType::Int8, FrozenType::Int4};
    if (chance(0.35)) return;
    step_.freeze("base");
    if (chance(0.5)) add_lora(step_, {.targets = "base.dense", .rank = 4 << below(3)});
    if (chance(0.35)) set_frozen_type(step_, types.at(below(types.size())));
  }

  Step finish_tokens(const Tensor& x) {
    const Tensor features = mean(norm(x), 1);
    adapt();
    return finish(features);
  }

  /// With a batch norm, whose statistics are frozen in most fine-tuning.
  Tensor convolve(const Tensor& x, std::int64_t channels, std::int64_t window, std::int64_t stride = 1,
                  bool is_depthwise = false) {
    const Tensor y =
        nn::conv2d(step_, "conv", x, channels, window,
                   {.stride = stride, .padding = window / 2, .groups = is_depthwise ? channels : 1, .bias = false});
    if (!has_frozen_statistics_) return nn::batch_norm(step_, "norm", y);
    const Shape each = {channels, 1, 1};
    const Tensor centred = y - step_.state("mean", each);
    const Tensor normal = centred * rsqrt(step_.state("variance", each, f32, init::ones()) + 1e-5);
    const Tensor scaled = normal * step_.parameter("scale", each, init::ones());
    return scaled + step_.parameter("shift", each, init::zeros());
  }

  bool is_centred_ = chance(0.55);
  bool has_frozen_statistics_ = chance(0.7);
};

} // namespace

Step large_design(const std::string& name, std::uint64_t number) {
  using Large = LargeDesigner;
  constexpr std::array designs = {&Large::attention_block,   &Large::bottleneck, &Large::feed_forward,
                                  &Large::inverted_residual, &Large::wide,       &Large::encoder_and_decoder,
                                  &Large::attention_block,   &Large::recurrent,  &Large::bottleneck,
                                  &Large::feed_forward,      &Large::vocabulary};
  Large designer(name);
  return (designer.*designs[number % designs.size()])();
}

} // namespace halograd::tuning
