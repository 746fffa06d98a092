// One dense layer, which has few kernels and so is quick to tune.

#include <halograd/dsl.h>

using namespace halograd;

Step layer() {
  Step step("layer");
  Tensor x = step.input("x", {64, 256});
  Tensor y = relu(nn::linear(step, "fc", x, 128));
  step.minimize(mse_loss(y, step.input("target", {64, 128})), Sgd{.learning_rate = 0.1});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, layer); }
