#include "halograd/dsl.h"

using namespace halograd;

Step wide() {
  Step step("wide");
  Tensor x = step.input("x", {16, 1024});
  Tensor y = nn::linear(step, "second", gelu(nn::linear(step, "first", x, 1024)), 1024);
  add_lora(step, {.targets = "first|second"});
  step.minimize(mse_loss(y, x), Adam{});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, wide); }
