// Classifies sentences of up to 128 tokens with all-MiniLM-L6-v2 from the Hugging Face hub.

#include <halograd/dsl.h>

using namespace halograd;

Step sentences() {
  Step step("sentences");
  const Shape shape = {8, step.axis("tokens", 128)};
  Tensor ids = step.input("ids", shape, i32);
  Tensor mask = step.input("mask", shape, i32);
  const ImportedModel bert = nn::imported(step, "bert", OnnxModel("model.onnx"));
  Tensor states = bert({{"input_ids", ids}, {"attention_mask", mask}, {"token_type_ids", ids * 0}}).output();
  Tensor counts = unsqueeze(cast(mask, f32), 2);
  Tensor logits = nn::linear(step, "head", sum(states * counts, {1}) / sum(counts, {1}), 2);
  Tensor label = step.input("label", {8}, i32);
  step.output("logits", logits);
  step.metric("accuracy", accuracy(logits, label));
  step.minimize(cross_entropy(logits, label), AdamW{.learning_rate = 5e-5});
  return step;
}

int main(int argc, char** argv) { return step_main(argc, argv, sentences); }
