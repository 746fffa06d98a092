#pragma once

// A language model of the Llama family, with the names that Hugging Face gives its weights.

#include "halograd/dsl.h"

namespace finetune {

struct Config {
  /// Reads a config.json or a GGUF file. Fails if the model needs something that `logits` does not compute.
  explicit Config(const std::filesystem::path& path);

  std::int64_t vocabulary;
  std::int64_t width;
  std::int64_t inner_width;
  std::int64_t layers;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t head_width;
  std::int64_t longest; ///< the most positions that a token can look back on
  double epsilon;
  bool is_tied;
  bool has_attention_bias;
  bool has_output_bias;
  std::vector<float> frequencies; ///< of the rotary embedding
  std::vector<float> end_tokens;
};

/// The keys and values of the tokens so far, which generation keeps from call to call.
struct Cache {
  halograd::Entry entry;
  halograd::Tensor start;              ///< the position of this call's first token
  std::vector<halograd::Tensor> state; ///< keys and then values for each layer, [key heads, positions, head width]
};

/// The last layer's output [batch, time, width] for `ids` [batch, time]. With a cache, the batch has one example.
halograd::Tensor hidden_states(halograd::Step& step, const Config& config, const halograd::Tensor& ids,
                               Cache* cache = nullptr);
/// The next token's scores, from such an output.
halograd::Tensor logits(halograd::Step& step, const Config& config, const halograd::Tensor& hidden);

} // namespace finetune
