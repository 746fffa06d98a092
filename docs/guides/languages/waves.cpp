#include "halograd/dsl.h"

using namespace halograd;

Step waves() {
  Step step("waves");
  Tensor x = step.input("x", {32, step.axis("time", 64), 1});
  Tensor logits = nn::linear(step, "out", mean(relu(nn::linear(step, "hidden", x, 16)), {1}), 2);
  step.output("guess", argmax(logits));
  step.minimize(cross_entropy(logits, step.input("label", {32}, i32)), Adam{.learning_rate = 0.02});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, waves); }
