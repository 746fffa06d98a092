#include "halograd/dsl.h"

using namespace halograd;

Step ternary() {
  constexpr std::int64_t rows = 64;
  constexpr std::int64_t columns = 128;
  std::vector<std::uint8_t> values(rows * columns); // yours would come from a file
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = i * i / 5 % 3;
  const std::vector<float> row_scales(rows, 0.05F);

  Step step("ternary");
  const Tensor x = step.input("x", {8, columns});
  const Tensor y = nn::linear(step, "fc", x, rows, {.bias = false});
  const Tensor codes = packed_constant(step, "fc.codes", {rows, columns}, 2, values);
  const Tensor scales = step.constant("fc.scales", constant({rows}, row_scales));
  store_as(step, step.tensor("fc.weight"),
           compute({rows, columns}, [&](const Index& i, const Index& k) { return (codes(i, k) - 1) * scales(i); }));
  add_lora(step, {.targets = "fc"});
  step.minimize(mse_loss(y, step.input("expected", {8, rows})), Adam{});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, ternary); }
