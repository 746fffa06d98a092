#include "autotuner/corpus/family.h"

#include <fmt/core.h>

#include "autotuner/corpus/designer.h"

namespace halograd::tuning {
namespace {

class SmallDesigner : Designer {
public:
  explicit SmallDesigner(const std::string& name) : Designer(name) {}

  Step dense() {
    std::vector<std::int64_t> widths = {size(8, 1200)};
    for (std::int64_t layers = 2 + below(2); layers > 0; --layers) widths.push_back(size(16, 768));
    Tensor x = step_.input("x", {batch(2.0 * widths[0] * widths[1], 2e5, 1.5e8, 512), widths[0]});
    for (std::size_t i = 1; i < widths.size(); ++i) {
      x = nn::linear(step_, "dense", x, widths[i], {.bias = chance(0.8)});
      if (chance(0.2)) x = chance(0.5) ? nn::batch_norm(step_, "norm", x) : nn::layer_norm(step_, "norm", x);
      x = activate(x);
      if (chance(0.1)) x = nn::dropout(step_, x, 0.1);
    }
    return finish(x);
  }

  Step convolutional() {
    const std::int64_t side = size(8, 48);
    const std::int64_t first = size(8, 80);
    const std::int64_t second = chance(0.4) ? first : size(8, 128);
    const double flops = 18.0 * side * side * first * second;
    const std::int64_t examples = std::min(batch(flops, 3e6, 6e8, 96), 1 + 2'000'000 / (side * side * first));
    const bool normalised = chance(0.5);
    Tensor x = step_.input("x", {examples, chance(0.5) ? 3 : chance(0.7) ? 1 : size(2, 16), side, side});
    const auto layer = [&](std::int64_t channels, bool may_shrink) {
      const std::int64_t window = chance(0.8) ? 3 : chance(0.6) ? 5 : 1;
      const bool roomy = may_shrink && x.dim(2).capacity() >= 8;
      const bool strided = roomy && chance(0.25);
      const bool padded = !roomy || chance(0.85);
      const bool depthwise = x.dim(1).capacity() == channels && chance(0.12);
      const Tensor y = nn::conv2d(step_, "conv", x, channels, window,
                                  {.stride = strided ? 2 : 1,
                                   .padding = padded ? window / 2 : 0,
                                   .groups = depthwise ? channels : 1,
                                   .bias = !normalised});
      const Tensor scaled = normalised ? nn::batch_norm(step_, "norm", y) : y;
      x = activate(y.shape() == x.shape() && chance(0.6) ? x + scaled : scaled);
      if (roomy && !strided && chance(0.45))
        x = chance(0.7) ? max_pool2d(x, 2) : avg_pool2d(x, chance(0.5) ? 2 : 3, {.stride = 2});
    };
    layer(first, chance(0.5));
    layer(second, true);
    if (chance(0.5)) layer(second, false);
    if (x.dim(2).capacity() > 8 || chance(0.4)) return finish(mean(x, {2, 3}));
    return finish(activate(nn::linear(step_, "dense", flatten(x, 1), size(16, 192))));
  }

  Step transformer() {
    const std::int64_t heads = 1 + below(6);
    const std::int64_t width = heads * size(8, 64);
    const std::int64_t context = size(12, 160);
    const std::int64_t words = size(30, 1000);
    const std::int64_t examples = batch(8.0 * context * width * width, 3e6, 3e8, 32);
    const Tensor tokens = step_.input("tokens", {examples, context}, i32);
    const Dim rows = tokens.dim(0);
    const bool centred = chance(0.7);
    const auto norm = [&](const Tensor& x) {
      return centred ? nn::layer_norm(step_, "norm", x) : nn::rms_norm(step_, "norm", x);
    };
    Tensor x = nn::embedding(step_, "words", tokens, words, width);
    x = x + step_.parameter("positions", {context, width}, init::normal(0.1));
    const Tensor input = norm(x);
    std::vector<Tensor> parts;
    if (chance(0.5)) {
      const Tensor packed = reshape(nn::linear(step_, "qkv", input, 3 * width), {rows, context, 3, heads, -1});
      for (int i = 0; i < 3; ++i) parts.push_back(transpose(pick(packed, 2, i), 1, 2));
    }
    while (parts.size() < 3)
      parts.push_back(transpose(reshape(nn::linear(step_, "part", input, width), {rows, context, heads, -1}), 1, 2));
    const Tensor mixed = attention(parts[0], parts[1], parts[2], {.causal = chance(0.6)});
    x = x + nn::linear(step_, "project", reshape(transpose(mixed, 1, 2), {rows, context, width}), width);
    const Tensor up = nn::linear(step_, "up", norm(x), (2 + below(3)) * width);
    x = x + nn::linear(step_, "down", chance(0.5) ? gelu_tanh(up) : activate(up), width);
    const Tensor logits = nn::linear(step_, "out", norm(x), words);
    step_.minimize(cross_entropy(logits, step_.input("targets", {examples, context}, i32)), optimizer());
    return step_;
  }

  Step sequence() {
    const std::int64_t length = size(16, 400);
    const std::int64_t channels = size(8, 128);
    const std::int64_t examples = batch(10.0 * length * channels * channels, 1e6, 2e8, 64);
    Tensor x = step_.input("x", {examples, size(1, 40), length});
    x = activate(nn::conv1d(step_, "conv", x, channels, 3 + 2 * below(3), {.padding = 2}));
    if (chance(0.4)) x = activate(nn::conv_transpose1d(step_, "conv", x, size(8, 32), 4, {.stride = 2, .padding = 1}));
    const std::int64_t dilation = 1 + below(2);
    x = activate(nn::conv1d(step_, "conv", x, channels, 3, {.padding = dilation, .dilation = dilation}));
    const std::int64_t window = x.dim(2).capacity() / 3;
    x = transpose(chance(0.5) ? max_pool1d(x, window) : avg_pool1d(x, window));
    return finish(pick(nn::gru(step_, "gru", x, size(16, 192)), 1, -1));
  }

  Step recommender() {
    const std::int64_t examples = size(32, 1024);
    const std::int64_t width = size(8, 128);
    const std::int64_t rows = table_rows(width);
    Tensor features;
    if (chance(0.7)) {
      const Tensor ids = step_.input("ids", {examples, size(2, 48)}, i32);
      features = nn::embedding_bag(step_, "bags", ids, rows, width,
                                   {.mode = chance(0.5)   ? BagMode::Sum
                                            : chance(0.7) ? BagMode::Mean
                                                          : BagMode::Max,
                                    .padding_id = chance(0.4) ? std::optional(0) : std::nullopt});
    } else {
      features =
          flatten(nn::embedding(step_, "rows", step_.input("ids", {examples, 1 + below(8)}, i32), rows, width), 1);
    }
    const Tensor out = nn::linear(step_, "out", activate(nn::linear(step_, "dense", features, size(16, 64))), 1);
    return finish_sparse(binary_cross_entropy_with_logits(out, step_.input("y", out.shape())));
  }

  Step decoder() {
    const std::int64_t width = size(32, 192);
    const std::int64_t words = table_rows(width) / 2;
    const Shape tokens = {size(4, 24), size(6, 24)};
    const Tensor lexicon =
        step_.state("lexicon", {words, size(2, 12)}, i32, [&](const Shape& shape, const Tensor& key) {
          return cast(halograd::uniform(shape, key) * (words - 1), i32);
        });
    const Tensor source = step_.input("source", tokens, i32);
    const Tensor hidden = tanh(nn::embedding(step_, "words", source, words, width));
    const Tensor next = step_.input("next", tokens, i32);
    return finish_sparse(
        nn::shortlist(step_, "out", hidden, words, next, source, lexicon, {.top = size(50, 1000)}).loss);
  }

private:
  /// A batch size that gives the heaviest layer between `least` and `most` operations.
  std::int64_t batch(double flops_each, double least, double most, double largest) {
    return near(std::clamp(between(least, most) / flops_each, 2.0, largest));
  }

  std::int64_t table_rows(std::int64_t width) { return std::llround(between(1.5e6, 1e7)) / width; }

  Step finish_sparse(const Tensor& loss) {
    const std::array<Optimizer, 4> optimizers = {Sgd{}, Adagrad{}, RowwiseAdagrad{}, LazyAdam{}};
    const Optimizer& chosen = optimizers.at(below(optimizers.size()));
    step_.minimize(loss, chosen,
                   {.normalization = chance(0.3) ? GradientNormalization::Mean : GradientNormalization::Sum});
    return step_;
  }
};

} // namespace

Step family_member(std::uint64_t seed, std::uint64_t number, Family family) {
  const std::string name = fmt::format("family_{}_{}_{}", static_cast<int>(family), seed, number);
  if (family == Family::Large) return large_design(name, number);
  using Small = SmallDesigner;
  constexpr std::array designs = {&Small::dense, &Small::convolutional, &Small::transformer, &Small::convolutional,
                                  &Small::dense, &Small::transformer,   &Small::sequence};
  Small designer(name);
  if (family == Family::Sparse) return number % 4 == 3 ? designer.decoder() : designer.recommender();
  return (designer.*designs[number % designs.size()])();
}

} // namespace halograd::tuning
