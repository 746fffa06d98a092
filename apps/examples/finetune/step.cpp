// LoRA on a language model, and generation from it. The build names its config.json or its GGUF file, and the most
// tokens.

#include "apps/examples/finetune/gguf.h"
#include "apps/examples/finetune/model.h"

namespace {

using namespace halograd;

constexpr std::int64_t example_tokens = FINETUNE_TOKENS;
constexpr std::int64_t context = 2 * example_tokens;

/// An entry point that takes further tokens of one text, and gives the most likely next one.
void add_generation(Step& step, const finetune::Config& config, const std::vector<Tensor>& state, const char* name,
                    const Dim& tokens) {
  const Scope same_weights = step.share("");
  const Tensor ids = step.fixed_input("ids", {tokens}, i32);
  finetune::Cache cache{step.entry(name), step.fixed_input("start", {}, i32), state};
  const Tensor hidden = finetune::hidden_states(step, config, unsqueeze(ids, 0), &cache);
  const Tensor scores = finetune::logits(step, config, pick(pick(hidden, 0, 0), 0, -1));
  cache.entry.output("next", argmax(scores));
  cache.entry.output("logits", scores);
}

Step build() {
  const finetune::Config config(FINETUNE_MODEL);
  if (context > config.longest)
    throw Error("the model has a sliding window, which is shorter than twice FINETUNE_TOKENS");
  Step step("llama");
  const Dim time = step.axis("time", example_tokens);
  const Tensor ids = step.fixed_input("ids", {time}, i32);
  const Tensor labels = step.fixed_input("labels", {time}, i32); // -1 where the next token is part of the prompt
  const Tensor scores =
      finetune::logits(step, config, pick(finetune::hidden_states(step, config, unsqueeze(ids, 0)), 0, 0));
  if (finetune::Gguf::recognises(FINETUNE_MODEL)) take_weights(step, finetune::Gguf(FINETUNE_MODEL), config);
  add_lora(step, {.targets = "q_proj|v_proj", .rank = 8, .alpha = 16});
  step.minimize(cross_entropy(scores, labels, {.ignore_label = -1}), AdamW{.learning_rate = 1e-3, .weight_decay = 0},
                {.clip_norm = 1});

  std::vector<Tensor> state;
  for (std::int64_t i = 0; i < 2 * config.layers; ++i)
    state.push_back(step.state("cache." + std::to_string(i), {config.key_heads, context, config.head_width}));
  add_generation(step, config, state, "prefill", time);
  add_generation(step, config, state, "decode", 1);

  // What the app needs to know of the model.
  Entry limits = step.entry("limits");
  limits.output("tokens", full({}, example_tokens));
  limits.output("context", full({}, context));
  const Tensor token = step.fixed_input("token", {}, i32);
  step.entry("ends").output("is_end", max(cast(constant({config.end_tokens.size()}, config.end_tokens) == token, i32)));
  return step;
}

} // namespace

int main(int argc, char** argv) { return halograd::step_main(argc, argv, build); }
