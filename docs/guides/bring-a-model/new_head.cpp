// Keeps the first layer of an imported model, and trains a new layer on top of it.

#include <halograd/dsl.h>

using namespace halograd;

Step new_head() {
  Step step("new_head");
  const ModelFile model("trained.tflite");
  Tensor features = nn::imported(step, "base", model, step.input("x", {16, 4}), "hidden");
  step.freeze("base");
  Tensor logits = nn::linear(step, "head", features, 3);
  step.minimize(cross_entropy(logits, step.input("label", {16}, i32)), Adam{.learning_rate = 0.05});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, new_head); }
