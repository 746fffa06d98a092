// A simulation of masses on springs over 500 time steps. The forces are the gradient of the energy, and the loss's
// gradient goes back through all steps to the springs' stiffness and the damping.

#include "halograd/dsl.h"

using namespace halograd;

namespace {

Step springs() {
  constexpr int masses = 6;
  constexpr int edges = 9;
  constexpr double tick = 0.01;
  Step step("springs");
  const Tensor start = step.fixed_input("start", {masses, 2});
  const Tensor from = step.fixed_input("from", {edges}, i32);
  const Tensor to = step.fixed_input("to", {edges}, i32);
  const Tensor stiffness = step.parameter("stiffness", {edges}, init::ones());
  const Tensor damping = step.parameter("damping", {}, init::ones());

  const auto advance = [&](const std::vector<Tensor>& state, const std::vector<Tensor>&) {
    const Tensor& place = state[0];
    const Tensor stretch = vector_norm(embedding(to, place) - embedding(from, place), 2, 1) - 1;
    const Tensor force = -grad(0.5 * sum(stiffness * square(stretch)), place);
    const Tensor speed = state[1] + tick * (force - damping * state[1]);
    const Tensor moved = place + tick * speed;
    return Scanned{{moved, speed}, {moved}};
  };
  const Tensor path = scan({start, zeros(start.shape())}, 500, advance).outputs[0];
  step.output("path", path);
  step.minimize(mse_loss(path, step.fixed_input("observed", path.shape())), Adam{.learning_rate = 0.02});
  return step;
}

} // namespace

int main(int argc, char** argv) { return step_main(argc, argv, springs); }
