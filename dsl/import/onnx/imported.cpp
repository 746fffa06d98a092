// The public classes.

#include "dsl/import/onnx/walker.h"
#include "dsl/step/step_data.h"
#include "halograd/scan.h"
#include "support/name_pattern.h"

#include <fmt/ranges.h>

namespace halograd {

/// One call of a model.
struct onnx::Application {
  std::shared_ptr<Import> import;
  Location where;
  std::map<int, Tensor> given;
  Dim batch = 1;
  bool is_batch_fixed = false; ///< the file has its size as a number
  bool is_by_example = false;  ///< the file is for one example, and the batch has more
  std::unique_ptr<Walker> walker;

  bool is_batched(const Tensor& x) const { return x.rank() > 0 && x.dim(0) == batch; }

  /// Constants in a file with a fixed batch size stand for that size, so it is right only for full batches.
  std::unique_ptr<Walker> walker_on(const std::map<int, Tensor>& inputs, const Dim& examples) const {
    auto made = std::make_unique<Walker>(*import, where);
    const bool has_count = examples.is_counted() && examples.capacity() > 1;
    if (has_count) made->folder.set_batch(examples, is_batch_fixed);
    for (auto [number, x] : inputs) {
      if (x.rank() > 0 && x.dim(0) == examples && examples.is_counted()) {
        // An axis of length 1 must broadcast, which one with a count does not in every operator.
        if (!has_count) x = compute(with(x.shape(), 0, 1), [&, &x = x](const Indices& at) { return x(at); });
        if (has_count && is_batch_fixed && ir::is_batch(examples))
          x = with_check(x, ir::equal_length_check("the number of examples, which the model's file fixes,", examples,
                                                   examples.capacity()));
      }
      Value value = x;
      const auto input = std::ranges::find(import->model->main.inputs, number);
      if (input != import->model->main.inputs.end())
        value.type = import->model->input_types[input - import->model->main.inputs.begin()];
      made->give(number, value);
    }
    return made;
  }

  Tensor for_each_example(int number) const {
    std::vector<Tensor> batched;
    for (const auto& [input, x] : given) {
      if (is_batched(x)) batched.push_back(x);
    }
    const auto one = [&](const std::vector<Tensor>&, const std::vector<Tensor>& examples) {
      std::map<int, Tensor> inputs = given;
      auto next = examples.begin();
      for (auto& [input, x] : inputs) x = is_batched(x) ? unsqueeze(*next++, 0) : x;
      const Tensor y = walker_on(inputs, 1)->tensor(number);
      return Scanned{{}, {y.rank() > 0 && y.dim(0) == 1 ? squeeze(y, 0) : y}};
    };
    return scan({}, batched, one).outputs[0];
  }

  Tensor tensor(int number) {
    if (is_by_example) return for_each_example(number);
    if (!walker) walker = walker_on(given, batch);
    Tensor y = walker->tensor(number);
    const bool has_lost_count =
        (is_batch_fixed || batch.capacity() == 1) && y.rank() > 0 && y.dim(0) == batch.capacity();
    return has_lost_count ? compute(with(y.shape(), 0, batch), [&](const Indices& at) { return y(at); }) : y;
  }

  void take_input(int number, const OnnxModel::Input& input) {
    Tensor& x = given.at(number);
    bool fits = x.rank() == std::ssize(input.axes) && (x.type() != f32 || input.type == f32);
    for (int axis = 0; fits && axis < x.rank(); ++axis) {
      const std::int64_t extent = input.axes[axis].extent;
      const bool is_more_examples = axis == 0 && extent == 1 && x.dim(0).capacity() > 1 && is_batched(x);
      is_by_example |= is_more_examples;
      is_batch_fixed |= axis == 0 && extent > 0 && is_batched(x);
      fits = extent == 0 || is_more_examples || extent == x.dim(axis).capacity();
      if (extent > 0 && ir::is_named(x.dim(axis)) && !is_more_examples) x = with_full_axis(x, axis);
    }
    if (!fits) {
      std::vector<std::string> axes;
      for (const OnnxModel::Axis& axis : input.axes)
        axes.push_back(axis.extent > 0 ? std::to_string(axis.extent) : axis.name);
      fail(fmt::format("its input '{}' takes {} [{}], and not {} {}", input.name, to_string(input.type),
                       fmt::join(axes, ", "), to_string(x.type()), to_string(x.shape())));
    }
    if (x.type() != input.type) x = cast(x, input.type);
  }
};

OnnxModel::OnnxModel(const std::filesystem::path& path)
    : model_(std::make_shared<const onnx::Model>(onnx::read_model(path))) {}

bool OnnxModel::recognises(const std::filesystem::path& path) {
  return path.extension() == ".onnx" || path.extension() == ".ONNX";
}

std::vector<std::string> OnnxModel::files() const { return joined({model_->path()}, model_->external_files); }

std::vector<OnnxModel::Input> OnnxModel::inputs() const { return model_->inputs; }

std::vector<std::string> OnnxModel::output_names() const {
  std::vector<std::string> names;
  for (const int output : model_->main.outputs) names.push_back(detail::printable(model_->values[output].name));
  return names;
}

std::vector<std::string> OnnxModel::value_names() const {
  std::vector<std::string> names;
  for (const onnx::Node& node : model_->main.nodes) {
    for (const int output : node.outputs) {
      if (output >= 0) names.push_back(detail::printable(model_->values[output].name));
    }
  }
  return names;
}

std::optional<std::string> OnnxModel::note(std::string_view name) const {
  const auto found = model_->notes.find(std::string(name));
  return found != model_->notes.end() ? std::optional(found->second) : std::nullopt;
}

bool OnnxModel::has_doubles() const { return model_->has_doubles; }

Tensor OnnxNode::input(int number) const { return call_.optional(number); }
std::vector<std::int64_t> OnnxNode::constant_input(int number) const { return call_.numbers(number); }
std::int64_t OnnxNode::integer(std::string_view name, std::int64_t otherwise) const {
  return call_.integer(name, otherwise);
}
std::vector<std::int64_t> OnnxNode::integers(std::string_view name) const { return call_.integers(name); }
double OnnxNode::real(std::string_view name, double otherwise) const { return call_.real(name, otherwise); }

std::string OnnxNode::text(std::string_view name, const std::string& otherwise) const {
  const auto found = call_.attributes.find(name);
  return found != call_.attributes.end() && !found->second.texts.empty() ? found->second.texts[0] : otherwise;
}

Tensor OnnxValues::operator[](const std::string& name) const {
  const int number = [&] {
    const OperatorScope scope(application_->import->model->path(), application_->where);
    return application_->import->value_named(name);
  }();
  return application_->tensor(number);
}

Tensor OnnxValues::output(Location where) const {
  const onnx::Model& model = *application_->import->model;
  if (model.main.outputs.size() == 1) return application_->tensor(model.main.outputs[0]);
  const OperatorScope scope(model.path(), where);
  fail(fmt::format("it has {} outputs; take one by its name", model.main.outputs.size()));
}

std::string ImportedModel::only_input(Location where) const {
  const OperatorScope scope(import_->model->path(), where);
  if (import_->model->inputs.size() != 1)
    fail(fmt::format("it has {} inputs; give them by their names", import_->model->inputs.size()));
  return import_->model->inputs[0].name;
}

OnnxValues ImportedModel::operator()(const std::map<std::string, Tensor>& inputs, Location where) const {
  const onnx::Model& model = *import_->model;
  const OperatorScope scope(model.path(), where);
  const auto application = std::make_shared<onnx::Application>(onnx::Application{import_, where});
  for (const auto& [name, x] : inputs) application->given[import_->value_named(name)] = x;
  // Without a batch axis of the step's, the first input's first axis is taken for one.
  for (auto item = application->given.rbegin(); item != application->given.rend(); ++item) {
    if (item->second.rank() > 0 && (!ir::is_batch(application->batch) || ir::is_batch(item->second.dim(0))))
      application->batch = item->second.dim(0);
  }
  for (std::size_t i = 0; i < model.inputs.size(); ++i) {
    if (application->given.contains(model.main.inputs[i]))
      application->take_input(model.main.inputs[i], model.inputs[i]);
  }
  return OnnxValues(application);
}

ImportedModel nn::imported(Step& step, std::string_view name, const OnnxModel& model, const OnnxOptions& options,
                           Location where) {
  const OperatorScope operator_scope(model.data()->path(), where);
  const Scope scope = step.scope(name);
  const auto import = std::make_shared<onnx::Import>(onnx::Import{model.data(), step, options});
  const NamePattern<Error> chosen(options.trainable.value_or(""));
  std::vector<std::string> passed_over;
  bool has_chosen = false;
  const auto is_chosen = [&](int number) {
    const onnx::ValueInfo& value = model.data()->values[number];
    return !value.variable.empty() &&
           (options.trainable ? chosen.matches(value.variable) || chosen.matches(value.name) : value.is_weight);
  };
  const std::set<int> in_quantized = import->declare_quantized_weights(is_chosen);
  for (int number = 0; number < std::ssize(model.data()->values); ++number) {
    const onnx::ValueInfo& value = model.data()->values[number];
    if (value.variable.empty() || in_quantized.contains(number)) continue;
    const bool trains = is_chosen(number);
    has_chosen |= trains;
    if (value.is_weight) passed_over.push_back(value.variable);
    if (value.is_folded && !trains && !options.variables.contains(value.variable)) continue;
    const Shape shape(value.stored->shape.begin(), value.stored->shape.end());
    const Tensor tensor = trains || value.is_weight ? step.parameter(value.variable, shape, {})
                                                    : step.constant(value.variable, zeros(shape));
    ir::Variable& variable = *step.data().variable_of(tensor);
    variable.data = value.stored->held();
    variable.frozen = value.is_weight && !trains;
    if (const std::string type = operators::Type::name_of(value.stored->code); type.ends_with("f16"))
      variable.source_type = parse_dtype(type);
    import->constants[number] = tensor;
  }
  if (options.trainable && !has_chosen) {
    fail(fmt::format("no float initializer's whole name matches '{}'{}", *options.trainable,
                     passed_over.empty() ? ""
                                         : fmt::format("; its weights run from '{}' to '{}'", passed_over.front(),
                                                       passed_over.back())));
  }
  return ImportedModel(import);
}

} // namespace halograd
