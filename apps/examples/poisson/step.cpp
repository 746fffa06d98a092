// A physics-informed network for Poisson's equation u'' = f on [0, 1], with u = 0 at both ends. In f32 the residual
// stalls at the rounding error of the second derivative, so the step is in f64.

#include "halograd/dsl.h"

using namespace halograd;

namespace {

Step poisson() {
  constexpr int points = 128;
  constexpr int width = 20;
  Step step("poisson");
  const Tensor x = step.fixed_input("x", {points, 1}, f64);
  const Tensor source = step.fixed_input("source", {points, 1}, f64);
  // Layers take their type from their input.
  const Tensor hidden = tanh(nn::linear(step, "second", tanh(nn::linear(step, "first", 2 * x - 1, width)), width));
  const Tensor u = x * (1 - x) * nn::linear(step, "last", hidden, 1);
  const Tensor curvature = grad(sum(grad(sum(u), x)), x);
  step.output("u", u);
  step.minimize(mse_loss(curvature, source), Lbfgs{});
  return step;
}

} // namespace

int main(int argc, char** argv) { return step_main(argc, argv, poisson); }
