// Fits a straight line, as a device might to calibrate a sensor.

#include <halograd/dsl.h>

using namespace halograd;

Step line() {
  Step step("line");
  Tensor y = nn::linear(step, "fit", step.input("x", {8, 1}), 1);
  step.output("y", y);
  step.minimize(mse_loss(y, step.input("target", {8, 1})), Sgd{.learning_rate = 0.2});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, line); }
