#include "apps/examples/finetune/model.h"

#include <cmath>

namespace finetune {
namespace {

using namespace halograd;

/// Turns features i and i + width / 2 of `x` [batch, heads, time, width] by `angles` [time, width / 2].
Tensor rotated(const Tensor& x, const Tensor& angles) {
  const std::vector<Tensor> halves = chunk(x, 2, -1);
  return concat({halves[0] * cos(angles) - halves[1] * sin(angles), halves[1] * cos(angles) + halves[0] * sin(angles)},
                -1);
}

/// Stores this call's keys or values, and returns all of them.
Tensor remembered(Cache& cache, const Tensor& state, const Tensor& now) {
  const Tensor all = compute(state.shape(), [&](const Index& head, const Index& position, const Index& i) {
    const Expr own = position - cache.start();
    return select(own >= 0 && own < now.dim(2), now(0, head, own, i), state(head, position, i));
  });
  cache.entry.assign(state, all);
  return unsqueeze(all, 0);
}

Tensor self_attention(Step& step, const Config& config, const Tensor& x, const Tensor& positions, Cache* cache,
                      std::int64_t layer) {
  const Scope scope = step.scope("self_attn");
  const auto heads = [&](const char* name, std::int64_t count) {
    const Tensor all = nn::linear(step, name, x, count * config.head_width, {.bias = config.has_attention_bias});
    return transpose(reshape(all, {x.dim(0), x.dim(1), count, config.head_width}), 1, 2);
  };
  const Tensor angles = unsqueeze(cast(positions, f32), 1) * constant({config.head_width / 2}, config.frequencies);
  const Tensor q = rotated(heads("q_proj", config.heads), angles);
  Tensor k = rotated(heads("k_proj", config.key_heads), angles);
  Tensor v = heads("v_proj", config.key_heads);
  AttentionOptions options{.causal = cache == nullptr};
  if (cache != nullptr) {
    k = remembered(*cache, cache->state[2 * layer], k);
    v = remembered(*cache, cache->state[2 * layer + 1], v);
    options.mask = arange(k.dim(2)) <= unsqueeze(positions, 1);
  }
  const Tensor mixed = flatten(transpose(attention(q, k, v, options), 1, 2), 2);
  return nn::linear(step, "o_proj", mixed, config.width, {.bias = config.has_output_bias});
}

Tensor feed_forward(Step& step, const Config& config, const Tensor& x) {
  const Scope scope = step.scope("mlp");
  const Tensor gate = nn::linear(step, "gate_proj", x, config.inner_width, {.bias = false});
  const Tensor value = nn::linear(step, "up_proj", x, config.inner_width, {.bias = false});
  return nn::linear(step, "down_proj", silu(gate) * value, config.width, {.bias = false});
}

} // namespace

Tensor hidden_states(Step& step, const Config& config, const Tensor& ids, Cache* cache) {
  const Scope scope = step.scope("model");
  Tensor positions = arange(ids.dim(1));
  // Reading a position in the cache makes one beyond its end an error.
  if (cache != nullptr) positions = embedding(positions + cache->start, arange(cache->state[0].dim(1)));
  Tensor x = nn::embedding(step, "embed_tokens", ids, config.vocabulary, config.width);
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    const Scope inner = step.scope("layers." + std::to_string(layer));
    x +=
        self_attention(step, config, nn::rms_norm(step, "input_layernorm", x, config.epsilon), positions, cache, layer);
    x += feed_forward(step, config, nn::rms_norm(step, "post_attention_layernorm", x, config.epsilon));
  }
  return nn::rms_norm(step, "norm", x, config.epsilon);
}

Tensor logits(Step& step, const Config& config, const Tensor& hidden) {
  if (config.is_tied) return linear(hidden, step.tensor("model.embed_tokens.weight"));
  return nn::linear(step, "lm_head", hidden, config.vocabulary, {.bias = false});
}

} // namespace finetune
