// The step that driver_test.cpp trains through both of its libraries.

#include "halograd/dsl.h"

int main(int argc, char** argv) {
  using namespace halograd;
  return step_main(argc, argv, [] {
    Step step("guarded");
    const Tensor x = step.input("x", {4, 5});
    const Tensor label = step.input("label", {4}, i32);
    const Tensor logits = nn::linear(step, "fc2", nn::dropout(step, tanh(nn::linear(step, "fc1", x, 8)), 0.25), 3);
    step.output("logits", logits);
    step.metric("accuracy", accuracy(logits, label));
    step.minimize(cross_entropy(logits, label), Adam{0.05}, {.skip_non_finite = true});
    return step;
  });
}
