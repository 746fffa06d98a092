// An actor-critic update in the manner of TD3: twin critics, Polyak targets, and a batch-1 entry point to act.

#include "halograd/dsl.h"

using namespace halograd;

namespace {

Tensor network(Step& step, const Tensor& x, int outputs) {
  return nn::linear(step, "out", relu(nn::linear(step, "fc", relu(nn::linear(step, "fc", x, 64)), 64)), outputs);
}

Tensor actor(Step& step, const Scope&, const Tensor& state) { return tanh(network(step, state, 2)); }

Tensor critic(Step& step, const Scope&, const Tensor& state, const Tensor& action) {
  return squeeze(network(step, concat({state, action}, 1), 1), 1);
}

Step agent() {
  Step step("agent");
  const Tensor state = step.input("state", {64, 2});
  const Tensor action = step.input("action", {64, 2});
  const Tensor reward = step.input("reward", {64});
  const Tensor next = step.input("next_state", {64, 2});

  const Tensor noise = clamp(0.2 * normal(action.shape(), step.random_key()), -0.5, 0.5);
  const Tensor next_action = clamp(actor(step, step.scope("target.actor"), next) + noise, -1, 1);
  const Tensor future1 = critic(step, step.scope("target.critics.q1"), next, next_action);
  const Tensor future2 = critic(step, step.scope("target.critics.q2"), next, next_action);
  const Tensor wanted = reward + 0.9 * minimum(future1, future2);
  step.freeze("target");

  Entry train = step.entry("train");
  const Tensor q1 = critic(step, step.scope("online.critics.q1"), state, action);
  const Tensor q2 = critic(step, step.scope("online.critics.q2"), state, action);
  train.minimize(mse_loss(q1, wanted) + mse_loss(q2, wanted), Adam{},
                 {.name = "critic", .parameters = step.parameters("online.critics")});

  // This reads the critic as it has just been updated.
  const Tensor chosen = actor(step, step.scope("online.actor"), state);
  const Tensor value = critic(step, step.share("online.critics.q1"), state, chosen);
  train.minimize(-mean(value), Adam{}, {.name = "actor", .parameters = step.parameters("online.actor")});

  for (const std::string part : {".actor", ".critics"}) {
    const std::vector<Tensor> online = step.parameters("online" + part);
    const std::vector<Tensor> target = step.parameters("target" + part);
    for (std::size_t i = 0; i < online.size(); ++i) {
      train.assign(target[i], 0.98 * target[i] + 0.02 * online[i]);
      step.entry("copy_targets").assign(target[i], online[i]);
    }
  }
  step.entry("act").output("action", actor(step, step.share("online.actor"), step.input("state", {1, 2})));
  return step;
}

} // namespace

int main(int argc, char** argv) { return step_main(argc, argv, agent); }
