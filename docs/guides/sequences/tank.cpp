#include "halograd/dsl.h"

using namespace halograd;

Step tank() {
  Step step("tank");
  Tensor inflow = step.input("inflow", {8, step.axis("time", 1000)});
  Tensor leak = step.parameter("leak", {}, init::values({0.4F}));
  auto advance = [&](const std::vector<Tensor>& carries, const std::vector<Tensor>& inputs) {
    Tensor outflow = named(leak * sqrt(carries[0]), "outflow");
    Tensor level = carries[0] + inputs[0] - outflow;
    return Scanned{.carries = {level}, .outputs = {level}};
  };
  Scanned run = scan({ones({inflow.dim(0)})}, {inflow}, advance, {.axis = 1});
  step.output("levels", run.outputs[0]);
  step.minimize(mse_loss(run.carries[0], step.input("level", {8})), Sgd{.learning_rate = 0.01});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, tank); }
