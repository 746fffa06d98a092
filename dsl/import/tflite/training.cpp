// A model file as a training step, with onert's formulas.

#include <algorithm>
#include <set>

#include "dsl/import/common.h"
#include "dsl/ops/support.h"
#include "dsl/step/step_data.h"
#include "halograd/grad.h"
#include "halograd/losses.h"
#include "halograd/model_file.h"
#include "support/adapter_names.h"

namespace halograd {
namespace {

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
  const Tensor loss = detail::loss_of(result, applied, settings, options.accuracy);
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
  for (const Tensor& parameter : step.parameters()) {
    if (adapter::is_factor(parameter.node()->variable->name)) parameters.push_back(parameter);
  }
  if (parameters.empty() && !(chosen && chosen->empty())) fail_without_weights(applied);
  if (parameters.empty()) { // that is how onert's users evaluate a model
    for (const std::string_view entry : {ir::train_entry, ir::evaluate_entry}) step.entry(entry).output("loss", loss);
    return step.metric("loss", loss);
  }
  step.minimize(
      loss, detail::optimizer_of(settings),
      {.parameters = parameters, .skip_non_finite = options.skip_non_finite, .state = options.optimizer_state});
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
  for (const LoraOptions& lora : options.lora) add_lora(result.step, lora);
  if (options.trainable) result.step.train_only(*options.trainable);
  for (const std::string& frozen : settings.loss ? options.freeze : std::vector<std::string>())
    result.step.freeze(frozen);
  const std::vector<std::string> names = model.output_names();
  for (std::size_t i = 0; i < names.size(); ++i) result.step.output(names[i], applied.outputs[i]);
  if (settings.loss) add_training(result, applied, settings, options);
  return result;
}

} // namespace halograd
