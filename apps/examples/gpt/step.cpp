// A GPT over bytes, so that it reads any text, with a batch-1 entry point to sample from.

#include "apps/examples/gpt/model.h"

using namespace halograd;

Step byte_gpt() {
  constexpr gpt::Config config{.width = 128, .heads = 4, .layers = 4, .vocabulary = 256};
  Step step("gpt");
  const Tensor logits = gpt::logits(step, step.input("tokens", {12, 64}, u8), config);
  step.minimize(cross_entropy(logits, step.input("targets", {12, 64}, u8)), gpt::optimizer);

  const Scope same_weights = step.share("");
  const Tensor all = gpt::logits(step, step.input("tokens", {1, 64}, u8), config);
  const Tensor last = step.fixed_input("last", {}, i32);
  step.entry("next").output("probabilities", softmax(compute({256}, [&](Index byte) { return all(0, last(), byte); })));
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, byte_gpt); }
