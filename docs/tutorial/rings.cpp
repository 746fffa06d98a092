// The tutorial's step: a radial basis network that tells which of three rings a point is on.

#include <halograd/dsl.h>

using namespace halograd;

Tensor squared_distance(const Tensor& a, const Tensor& b) {
  return compute({a.dim(0), b.dim(0)}, [&](const Index& i, const Index& j) {
    return sum(a.dim(1), [&](const Index& k) { return square(a(i, k) - b(j, k)); });
  });
}

Step rings() {
  Step step("rings");
  Tensor x = step.input("x", {64, 2});
  Tensor label = step.input("label", {64}, i32);
  Tensor centres = step.parameter("centres", {32, 2}, init::uniform(-3, 3));
  Tensor logits = nn::linear(step, "out", exp(-squared_distance(x, centres)), 3);
  step.output("ring", argmax(logits));
  step.metric("accuracy", accuracy(logits, label));
  step.minimize(cross_entropy(logits, label), Adam{.learning_rate = 0.02});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, rings); }
