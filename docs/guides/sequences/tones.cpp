#include "halograd/dsl.h"

using namespace halograd;

Step tones() {
  Step step("tones");
  Dim time = step.axis("time", 100);
  Tensor x = step.input("x", {8, time, 1});
  Tensor lengths = step.input("lengths", {8}, i32);
  nn::Recurrent states = nn::lstm(step, "lstm", x, 16, {.lengths = lengths});
  Tensor logits = nn::linear(step, "out", pick(states.hidden, 0, -1), 2);
  step.output("pitch", argmax(logits));
  step.minimize(cross_entropy(logits, step.input("label", {8}, i32)), Adam{.learning_rate = 0.01}, {.clip_norm = 1});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, tones); }
