// The losses that the flags add to a model.

#include "dsl/import/common.h"
#include "dsl/ops/support.h"
#include "dsl/step/step_data.h"

namespace halograd::detail {
namespace {

using Loss = TrainingSettings::Loss;

/// Adds the input for what one output should be, and returns the sum of the examples' losses.
Tensor add_target(ModelStep& result, const std::string& suffix, const Tensor& y, const Tensor& logits,
                  const TrainingSettings& settings, bool with_accuracy) {
  Step& step = result.step;
  const bool has_classes = settings.loss != Loss::MeanSquaredError;
  if ((has_classes || with_accuracy) && (y.rank() < 2 || y.dim(-1).capacity() < 2))
    fail("cross-entropy and accuracy need an output with two classes or more; use the mean squared error");
  std::string name = "expected" + suffix;
  while (std::ranges::any_of(step.data().inputs, [&](const ir::NodePtr& input) { return input->name == name; }))
    name += '_';
  result.targets.push_back({name, y.rank() > 1 ? y.dim(-1).capacity() : 0});
  const bool is_sparse = settings.loss == Loss::SparseCrossEntropy;
  const Tensor given = is_sparse ? step.input(name, part(y.shape(), 0, -1), i32) : step.input(name, y.shape());
  if (with_accuracy) step.metric("categorical_accuracy" + suffix, accuracy(y, is_sparse ? given : argmax(given)));
  if (!has_classes) return sum(y.rank() > 1 ? mean(flatten(square(y - given), 1), 1) : square(y - given));
  // The model decides what is logits, and not the settings, which onert always writes as if there were a softmax.
  const Tensor logs = log_softmax(logits.defined() ? logits : y);
  return -sum(is_sparse ? gather(logs, -1, unsqueeze(given, -1)) : multiply_no_nan(given, logs));
}

} // namespace

Tensor loss_of(ModelStep& result, const AppliedModel& applied, const TrainingSettings& settings, bool with_accuracy) {
  Tensor loss;
  for (std::size_t i = 0; i < applied.outputs.size(); ++i) {
    const Tensor& y = applied.outputs[i];
    if (y.type() != f32) fail(fmt::format("its output {} is {}, so no loss can train it", i, to_string(y.type())));
    const std::string suffix = applied.outputs.size() > 1 ? fmt::format("_{}", i) : "";
    Tensor own = add_target(result, suffix, y, applied.logits[i], settings, with_accuracy);
    if (settings.reduction == TrainingSettings::Reduction::SumOverBatchSize) own = own / cast(length(y.dim(0)), f32);
    if (!suffix.empty()) result.step.metric("loss" + suffix, own);
    loss = i == 0 ? own : loss + own;
  }
  return loss;
}

Optimizer optimizer_of(const TrainingSettings& settings) {
  if (!settings.optimizer) fail("training needs an optimizer");
  OptimizerSettings optimizer = *settings.optimizer;
  if (settings.learning_rate) optimizer.values["learning_rate"] = *settings.learning_rate;
  return make_optimizer(optimizer);
}

} // namespace halograd::detail
