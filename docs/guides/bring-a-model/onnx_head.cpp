// Keeps the first layer of an ONNX model, and trains a new layer on top of it.

#include <halograd/dsl.h>

using namespace halograd;

Step onnx_head() {
  Step step("onnx_head");
  const ImportedModel base = nn::imported(step, "base", OnnxModel("trained.onnx"));
  step.freeze("base");
  Tensor features = base({{"x", step.input("x", {16, 4})}})["relu"];
  Tensor logits = nn::linear(step, "head", features, 3);
  step.minimize(cross_entropy(logits, step.input("label", {16}, i32)), Adam{.learning_rate = 0.05});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, onnx_head); }
