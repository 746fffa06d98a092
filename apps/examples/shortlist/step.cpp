// One translation model, with vocabulary reduction or with the full softmax.

#include "apps/examples/shortlist/model.h"
#include "apps/examples/shortlist/sizes.h"

using namespace halograd;
using namespace translation;

Step translator(const std::string& name, bool reduced) {
  Step step(name);
  const Tensor source = step.input("source", {batch, longest}, i32);
  const Tensor previous = step.input("previous", {batch, longest}, i32);
  const Tensor next = step.input("next", {batch, longest}, i32);
  const Tensor lexicon = step.state("lexicon", {vocabulary, translations_per_word}, i32);
  const Tensor hidden = decode(step, source, previous, vocabulary, 128, padding);
  const nn::Shortlist out =
      nn::shortlist(step, "out", hidden, vocabulary, next, source, lexicon, {.top = 500, .padding_id = padding});
  step.minimize(reduced ? out.loss : cross_entropy(out.full_logits, next, {.ignore_label = padding}),
                Adagrad{.learning_rate = 0.05, .initial_accumulator = 1e-4});
  return step;
}

int main(int argc, char** argv) {
  return step_main(argc, argv, [&] {
    const std::string name = std::filesystem::path(argv[1]).stem();
    return translator(name, name.starts_with("reduced"));
  });
}
