// Writes the step that the output file is named after.

#include "halograd/dsl.h"

namespace {

using namespace halograd;

Step classifier() {
  Step step("classifier");
  const Tensor hidden = tanh(nn::linear(step, "fc1", step.input("x", {4, 5}), 7));
  const Tensor logits = nn::linear(step, "fc2", hidden, 3);
  step.output("logits", logits);
  step.minimize(cross_entropy(logits, step.input("label", {4}, i32)), Sgd{.learning_rate = 0.1, .momentum = 0.9});
  return step;
}

/// Every name here would break a header that used it as it is.
Step odd_names() {
  Step step("*/ \"odd\" names\\");
  const Tensor weight = step.state("w */ \"é\" ?\?/ %s {}", {2});
  const Tensor bias = step.state("fc2.bias", {3}); // the one name that it shares with the classifier
  Tensor total = weight + sum(bias);
  for (const char* name : {"int", "class", "model", "Model", "2 */ \"x\"", "重み", "int32_t", "NULL"})
    total = total + step.input(name, {3, 2});
  step.output("return", total);
  step.output("examples", sum(total));
  step.output("errno", max(total));
  step.entry("delete").output("this", weight * step.fixed_input("static", {}));
  step.entry("save").output("/* é", weight + 1);
  const Dim rows = step.axis("for", 4);
  const Dim columns = step.axis("two words", 5);
  const Tensor a = step.input("a", {2, rows});
  step.entry("outer").output("y", unsqueeze(a, 2) * step.fixed_input("b", {columns}));
  return step;
}

} // namespace

int main(int argc, char** argv) {
  return step_main(argc, argv,
                   [&] { return std::filesystem::path(argv[1]).stem() == "classifier" ? classifier() : odd_names(); });
}
