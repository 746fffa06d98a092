// An LSTM that forecasts the next reading of a stream. It keeps its state from one call to the next, and the gradient
// goes back as far as the call's first reading.

#include "halograd/dsl.h"

using namespace halograd;

namespace {

Step forecaster() {
  constexpr int width = 32;
  Step step("forecaster");
  const Dim time = step.axis("time", 65);
  const Tensor readings = step.fixed_input("readings", {1, time, 2});
  const Tensor hidden = step.state("hidden", {1, 1, width});
  const Tensor cell = step.state("cell", {1, 1, width});

  const nn::Recurrent states =
      nn::lstm(step, "lstm", slice(readings, 1, 0, -1), width, {.hidden = hidden, .cell = cell});
  const Tensor forecasts = nn::linear(step, "out", states, 2);
  step.minimize(mse_loss(forecasts, slice(readings, 1, 1, max_extent)), Adam{.learning_rate = 5e-3}, {.clip_norm = 1});
  step.assign(hidden, states.hidden);
  step.assign(cell, states.cell);
  return step;
}

} // namespace

int main(int argc, char** argv) { return step_main(argc, argv, forecaster); }
