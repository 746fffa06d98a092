#include "halograd/dsl.h"

using namespace halograd;

Step fashion() {
  Step step("fashion");
  Tensor x = cast(step.input("pixels", {100, 784}, u8), f32) / 255.0;
  Tensor label = cast(step.input("label", {100}, u8), i32);
  Tensor logits = nn::linear(step, "out", relu(nn::linear(step, "hidden", x, 128)), 10);
  step.output("guess", argmax(logits));
  step.minimize(cross_entropy(logits, label), Adam{.learning_rate = 1e-3});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, fashion); }
