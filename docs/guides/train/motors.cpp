// Tells a motor's condition from four readings.

#include <halograd/dsl.h>

using namespace halograd;

Step motors() {
  Step step("motors");
  Tensor x = step.input("x", {16, 4});
  Tensor label = step.input("label", {16}, i32);
  Tensor logits = nn::linear(step, "out", relu(nn::linear(step, "hidden", x, 16)), 3);
  step.output("condition", argmax(logits));
  step.metric("accuracy", accuracy(logits, label));
  step.minimize(cross_entropy(logits, label), Adam{.learning_rate = 0.01});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, motors); }
