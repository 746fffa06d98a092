#pragma once

// A small GPT with tied embeddings.

#include "halograd/dsl.h"

namespace gpt {

using namespace halograd;

struct Config {
  int width;
  int heads;
  int layers;
  int vocabulary;
};

inline constexpr AdamW optimizer{.learning_rate = 1e-3, .beta2 = 0.99, .epsilon = 1e-6, .weight_decay = 0.1};

inline Tensor block(Step& step, Tensor x, const Config& config) {
  const Dim batch = x.dim(0);
  const Dim context = x.dim(1);
  const std::int64_t width = config.width;
  const Tensor packed = nn::linear(step, "qkv", nn::layer_norm(step, "ln1", x), 3 * width);
  const Tensor qkv = permute(reshape(packed, {batch, context, 3, config.heads, -1}), {2, 0, 3, 1, 4});
  const Tensor mixed = attention(pick(qkv, 0, 0), pick(qkv, 0, 1), pick(qkv, 0, 2), {.causal = true});
  x = x + nn::linear(step, "proj", reshape(transpose(mixed, 1, 2), {batch, context, width}), width);
  const Tensor up = gelu_tanh(nn::linear(step, "up", nn::layer_norm(step, "ln2", x), 4 * width));
  return x + nn::linear(step, "down", up, width);
}

/// For each of `tokens` [batch, context], the logits of the token after it.
inline Tensor logits(Step& step, const Tensor& tokens, const Config& config) {
  const Tensor table = step.parameter("tok.weight", {config.vocabulary, config.width}, init::normal(0.1));
  Tensor x = embedding(tokens, table) + step.parameter("pos.weight", {tokens.dim(1), config.width}, init::normal(0.1));
  for (int layer = 0; layer < config.layers; ++layer) {
    const Scope scope = step.scope("h" + std::to_string(layer));
    x = block(step, x, config);
  }
  return linear(nn::layer_norm(step, "ln_f", x), table);
}

} // namespace gpt
