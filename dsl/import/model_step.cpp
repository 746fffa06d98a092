// A model file as a training step, with onert's formulas.

#include <algorithm>
#include <set>

#include "dsl/ops/support.h"
#include "dsl/step/step_data.h"
#include "halograd/grad.h"
#include "halograd/losses.h"
#include "halograd/model_file.h"

namespace halograd {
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

[[noreturn]] void fail_without_weights(const AppliedModel& applied) {
  const auto last =
      std::ranges::find(applied.weights.rbegin(), applied.weights.rend(), false, &AppliedModel::Weight::is_fixed);
  const std::string cause =
      last != applied.weights.rend() ? fmt::format("the operators that are trained have no weights, or only frozen "
                                                   "ones. The last with weights is operator {}, counting from 0",
                                                   last->operator_number)
      : applied.weights.empty()      ? "it has no weights"
                                     : "it has no weights. --train-constants trains its other constants";
  fail(fmt::format("nothing would be learned: {}. To only evaluate it, give --num_of_trainable_ops 0", cause));
}

void add_training(ModelStep& result, const AppliedModel& applied, const TrainingSettings& settings,
                  const ModelStepOptions& options) {
  if (!settings.learning_rate || !settings.reduction || !settings.optimizer)
    fail("training needs a learning rate, a reduction and an optimizer");
  Step& step = result.step;
  Tensor loss;
  for (std::size_t i = 0; i < applied.outputs.size(); ++i) {
    const Tensor& y = applied.outputs[i];
    if (y.type() != f32) fail(fmt::format("its output {} is {}, so no loss can train it", i, to_string(y.type())));
    const std::string suffix = applied.outputs.size() > 1 ? fmt::format("_{}", i) : "";
    Tensor own = add_target(result, suffix, y, applied.logits[i], settings, options.accuracy);
    if (settings.reduction == TrainingSettings::Reduction::SumOverBatchSize) own = own / cast(length(y.dim(0)), f32);
    if (!suffix.empty()) step.metric("loss" + suffix, own);
    loss = i == 0 ? own : loss + own;
  }

  for (const std::string& name : options.freeze) step.freeze(name);
  const auto& chosen = settings.trainable_operators;
  std::vector<Tensor> all;
  for (const AppliedModel::Weight& weight : applied.weights) all.push_back(step.tensor(weight.parameter));
  const std::vector<Tensor> gradients = grad_if_used(loss, all); // a weight may only feed a comparison
  std::set<std::string> trained;
  std::vector<Tensor> parameters;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const AppliedModel::Weight& weight = applied.weights[i];
    if (weight.is_fixed || all[i].node()->variable->frozen || !gradients[i].defined() ||
        (chosen && std::ranges::count(*chosen, weight.operator_number) == 0))
      continue;
    if (trained.insert(weight.parameter).second) parameters.push_back(all[i]);
  }
  // A shared weight changes for all of its operators, if any of them is trained.
  std::ranges::copy_if(applied.weights, std::back_inserter(result.trained),
                       [&](const AppliedModel::Weight& weight) { return trained.contains(weight.parameter); });
  if (parameters.empty() && !(chosen && chosen->empty())) fail_without_weights(applied);
  if (parameters.empty()) { // that is how onert's users evaluate a model
    for (const std::string_view entry : {ir::train_entry, ir::evaluate_entry}) step.entry(entry).output("loss", loss);
    return step.metric("loss", loss);
  }
  OptimizerSettings optimizer = *settings.optimizer;
  optimizer.values["learning_rate"] = *settings.learning_rate;
  step.minimize(loss, make_optimizer(optimizer),
                {.parameters = parameters, .skip_non_finite = options.skip_non_finite});
}

} // namespace

ModelStep make_step(const ModelFile& model, std::string_view name, const TrainingSettings& settings,
                    const ModelStepOptions& options) {
  const OperatorScope scope(model.path(), {});
  if (!settings.batch_size) fail("a step needs a batch size");
  ModelStep result{Step(name)};
  std::vector<Tensor> inputs;
  auto given = options.open_shapes.begin();
  for (ModelFile::Input input : model.inputs()) {
    if (std::ranges::count(input.example, Dim(-1)) > 0) {
      if (given == options.open_shapes.end()) {
        fail(fmt::format("the file leaves the shape {} of its input '{}' open; give one example's with --input-shape",
                         to_string(input.example), input.name));
      }
      input.example = *given++;
    }
    inputs.push_back(result.step.input(input.name, input.batch_shape(*settings.batch_size), input.type));
  }
  if (given != options.open_shapes.end()) fail("--input-shape is only for inputs whose shape the file leaves open");
  const AppliedModel applied = model.apply(result.step, inputs, {}, options.constants);
  result.weights = applied.weights;
  const std::vector<std::string> names = model.output_names();
  for (std::size_t i = 0; i < names.size(); ++i) result.step.output(names[i], applied.outputs[i]);
  if (settings.loss) add_training(result, applied, settings, options);
  return result;
}

} // namespace halograd
