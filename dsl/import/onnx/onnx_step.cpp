// An ONNX model as a whole step.

#include "dsl/import/onnx/walker.h"
#include "dsl/step/step_data.h"

#include <fmt/ranges.h>

namespace halograd {
namespace {

using onnx::Numbers;

/// An input has the batch axis if its first axis is open, or is as long as that of the first input which has axes.
std::map<std::string, Tensor> declared_inputs(Step& step, const OnnxModel& model,
                                              std::optional<std::int64_t> batch_size, const OnnxStepOptions& options) {
  const std::vector<OnnxModel::Input> inputs = model.inputs();
  auto leader =
      std::ranges::find_if(inputs, [](const auto& input) { return !input.axes.empty() && input.axes[0].extent == 0; });
  if (leader == inputs.end())
    leader = std::ranges::find_if(inputs, [](const auto& input) { return !input.axes.empty(); });
  const OnnxModel::Axis rows = leader != inputs.end() ? leader->axes[0] : OnnxModel::Axis{1};
  const std::int64_t batch = batch_size.value_or(std::max<std::int64_t>(rows.extent, 1));
  if (rows.extent > 1 && batch != rows.extent)
    fail(fmt::format(
        "it was exported for batches of {}, and cannot take {}; export it with an open batch axis, or for one example",
        rows.extent, batch));
  std::set<std::string> open;
  std::map<std::string, Tensor> declared;
  for (const OnnxModel::Input& input : inputs) {
    const bool is_batched = !input.axes.empty() && input.axes[0].extent == rows.extent;
    Shape shape;
    for (const auto& [extent, name] : input.axes) {
      if ((shape.empty() && is_batched) || (extent == 0 && name == rows.name))
        shape.emplace_back(batch);
      else if (extent > 0)
        shape.emplace_back(extent);
      else if (options.capacities.contains(name))
        shape.push_back(step.axis(*open.insert(name).first, options.capacities.at(name)));
      else if (options.fixed_lengths.contains(name))
        shape.emplace_back(options.fixed_lengths.at(*open.insert(name).first));
      else
        fail(fmt::format("it leaves the axis '{}' of '{}' open; give the most that it takes", name, input.name));
    }
    const Tensor x =
        is_batched ? step.input(input.name, shape, input.type) : step.fixed_input(input.name, shape, input.type);
    if (!declared.emplace(input.name, x).second) fail(fmt::format("two inputs are named '{}'", input.name));
  }
  for (const auto& [name, capacity] : options.capacities) {
    if (!open.contains(name))
      fail(fmt::format("it has no open axis '{}'; besides the batch it has [{}]", name, fmt::join(open, ", ")));
  }
  return declared;
}

/// What an output is the softmax of, if it is one.
Tensor logits_behind(const onnx::Model& model, int output, const OnnxValues& values, const Tensor& y) {
  for (auto node = model.main.nodes.rbegin(); node != model.main.nodes.rend(); ++node) {
    if (node->outputs != std::vector{output} || node->inputs.empty() || node->inputs[0] < 0) continue;
    output = node->inputs[0];
    if (node->is({"Identity", "Reshape", "Flatten", "Squeeze"})) continue;
    if (!node->is({"Softmax"})) break;
    const auto axis = node->attributes.find("axis");
    const Numbers given = axis != node->attributes.end() ? axis->second.integers : Numbers{node->opset < 13 ? 1 : -1};
    const bool is_direct = model.values[output].origin == onnx::ValueInfo::Origin::Computed &&
                           (given == Numbers{-1} || given == Numbers{y.rank() - 1});
    if (const Tensor logits = is_direct ? values[detail::printable(model.values[output].name)] : Tensor();
        logits.defined() && logits.shape() == y.shape())
      return logits;
    return log(maximum(y, 1e-30));
  }
  return {};
}

void choose_what_trains(Step& step, const ModelStepOptions& options) {
  const std::vector<Tensor> chosen = options.trainable ? step.trainable_parameters() : std::vector<Tensor>();
  for (const LoraOptions& lora : options.lora) add_lora(step, lora, {});
  for (const Tensor& parameter : chosen) step.data().variable_of(parameter)->frozen = false;
  for (const std::string& scope : options.freeze) step.freeze(scope, {});
}

} // namespace

ModelStep make_step(const OnnxModel& model, std::string_view name, const TrainingSettings& settings,
                    const ModelStepOptions& options, const OnnxStepOptions& onnx_options) {
  const onnx::Model& file = *model.data();
  // Each node names itself in errors, which it could not inside a scope.
  const auto in_scope = [&](const auto& action) {
    const OperatorScope scope(file.path(), {});
    return action();
  };
  ModelStep result{Step(name)};
  Step& step = result.step;
  OnnxOptions import = onnx_options.import;
  import.trainable = options.constants == Constants::Trained ? options.trainable.value_or(".*") : options.trainable;
  const OnnxValues values = in_scope([&] {
    if (file.main.outputs.empty()) fail("the model has no outputs");
    onnx::Import{model.data(), step, import}.require_support(file.main.outputs, [](int) { return false; });
    const ImportedModel function = nn::imported(step, "", model, import, {});
    choose_what_trains(step, options);
    return function(declared_inputs(step, model, settings.batch_size, onnx_options), {});
  });
  AppliedModel applied;
  const std::vector<std::string> names = model.output_names();
  for (std::size_t i = 0; i < names.size(); ++i) {
    // Predictions should need no labels, so a loss is left out of them if there is anything else.
    const bool is_repeated = std::count(names.begin(), names.begin() + static_cast<std::ptrdiff_t>(i), names[i]) > 0;
    if (is_repeated || (names[i] == onnx_options.minimize && names.size() > 1)) continue;
    const Tensor y = applied.outputs.emplace_back(values[names[i]]);
    applied.logits.push_back(settings.loss ? logits_behind(file, file.main.outputs[i], values, y) : Tensor());
    in_scope([&] { step.output(names[i], y); });
  }
  if (!settings.optimizer) return result;
  const Tensor given = onnx_options.minimize.empty() ? Tensor() : values[onnx_options.minimize];
  in_scope([&] {
    if (given.defined() && given.type() != f32)
      fail(fmt::format("'{}' is {}, so it can be no loss", onnx_options.minimize, to_string(given.type())));
    for (const Tensor& y : given.defined() ? std::vector<Tensor>() : applied.outputs) {
      if (y.rank() == 0 || !ir::is_batch(y.dim(0)) || y.dim(0).scale() != 1)
        fail(
            fmt::format("an output of shape {} has no row for each example; if it is the loss, name it with --minimize",
                        to_string(y.shape())));
    }
    if (!given.defined() && !settings.loss) fail("training needs a loss");
    const Tensor loss = !given.defined()   ? detail::loss_of(result, applied, settings, options.accuracy)
                        : given.rank() > 0 ? mean(given)
                                           : given;
    step.minimize(loss, detail::optimizer_of(settings),
                  {.skip_non_finite = options.skip_non_finite, .state = options.optimizer_state});
  });
  return result;
}

} // namespace halograd
