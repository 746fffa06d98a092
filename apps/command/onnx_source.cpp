// An ONNX model as the step that the flags ask for.

#include "apps/command/source.h"
#include "apps/data/data_file.h"
#include "dsl/step/step_data.h"

namespace halograd::command {
namespace {

constexpr std::int64_t usual_batch = 8;
/// For an open axis whose length nothing gives. A table of positions may rule out the long ones, and windows the short.
constexpr std::array<std::int64_t, 6> usual_capacities = {128, 64, 32, 16, 1024, 16384};

/// The shape of the array that --data has for this input, if that is plain to see.
std::optional<data::Extents> shape_in_data(const DataOptions& options, const OnnxModel::Input& input) {
  std::vector<data::Extents> unnamed;
  for (const std::string& argument : options.files) {
    const bool is_named = argument.starts_with(input.name + "=");
    const std::string file = argument.substr(is_named ? input.name.size() + 1 : 0);
    if (std::error_code none; file.ends_with(".csv") || !std::filesystem::is_regular_file(file, none)) continue;
    for (const data::FileArray& array : data::read_data_file(file, {}).arrays) {
      if (array.shape.size() != input.axes.size()) continue;
      if (is_named || array.name == input.name) return array.shape;
      unnamed.push_back(array.shape);
    }
  }
  return unnamed.empty() ? std::nullopt : std::optional(unnamed.front());
}

/// An open axis that --axis does not name gets the length that the data has, which makes the fastest code.
/// Returns the axes that are left.
std::set<std::string> settle_axes(const SessionOptions& options, const OnnxModel& model, OnnxStepOptions& how) {
  how.capacities = options.step.capacities;
  const std::vector<OnnxModel::Input> inputs = model.inputs();
  std::set<std::string> batch_names;
  for (const OnnxModel::Input& input : inputs) {
    if (!input.axes.empty()) batch_names.insert(input.axes[0].name);
  }
  std::set<std::string> left;
  for (const OnnxModel::Input& input : inputs) {
    for (std::size_t i = 1; i < input.axes.size(); ++i) {
      const std::string& name = input.axes[i].name;
      if (name.empty() || batch_names.contains(name) || how.capacities.contains(name) ||
          how.fixed_lengths.contains(name))
        continue;
      left.insert(name);
      if (const auto shape = options.data.lengths.contains(name) ? std::nullopt : shape_in_data(options.data, input)) {
        how.fixed_lengths[name] = std::max<std::int64_t>(shape->at(i), 1);
        left.erase(name);
      }
    }
  }
  return left;
}

/// Gives the axes that are left the first usual capacity at which the model can be applied.
ModelStep with_usual_capacity(const SessionOptions& options, const OnnxModel& model, OnnxStepOptions how,
                              const std::function<ModelStep(const OnnxStepOptions&)>& make) {
  const std::set<std::string> left = settle_axes(options, model, how);
  if (left.empty()) return make(how);
  std::string first_fault;
  for (const std::int64_t capacity : usual_capacities) {
    for (const std::string& name : left) {
      const auto length = options.data.lengths.find(name);
      how.capacities[name] = std::max(capacity, length != options.data.lengths.end() ? length->second : 0);
    }
    try {
      ModelStep made = make(how);
      for (const std::string& name : left)
        fmt::print(stderr, "{}: its axis '{}' takes lengths up to {}; --axis '{}=N' changes that\n",
                   model.files().front(), name, how.capacities[name], name);
      return made;
    } catch (const Error& error) {
      if (first_fault.empty()) first_fault = error.what();
    }
  }
  throw Error(fmt::format("{}\nIts open axes were given up to {} elements; --axis '{}=N' changes that", first_fault,
                          usual_capacities.front(), *left.begin()));
}

void describe_training(const Step& step, const std::string& path) {
  std::array<std::int64_t, 2> tensors{};
  std::array<std::int64_t, 2> numbers{};
  for (const auto& variable : step.data().variables) {
    if (variable->role != ir::Variable::Role::Parameter && variable->role != ir::Variable::Role::Constant) continue;
    const int kind = variable->role == ir::Variable::Role::Parameter && !variable->frozen ? 0 : 1;
    ++tensors.at(kind);
    numbers.at(kind) += element_count(variable->shape);
  }
  fmt::print(stderr, "{}: {} tensors with {} numbers train, and {} with {} do not\n", path, tensors[0], numbers[0],
             tensors[1], numbers[1]);
}

} // namespace

const OnnxModel& open_onnx_model(const std::string& path) {
  static std::map<std::string, OnnxModel> opened;
  return opened.try_emplace(path, path).first->second;
}

Source load_onnx_model(const SessionOptions& options, const std::string& path, Purpose purpose,
                       const StoredWeights& stored) {
  const StepOptions& step = options.step;
  const OnnxModel& model = open_onnx_model(path);
  if (step.settings.trainable_operators.value_or(-1) != -1 || !step.input_shapes.empty())
    throw Error(fmt::format(
        "{}: an ONNX model takes --trainable for --num_of_trainable_ops, and --axis for --input-shape", path));
  const std::vector<OnnxModel::Input> inputs = model.inputs();
  const auto is_open = [](const OnnxModel::Input& input) { return !input.axes.empty() && input.axes[0].extent == 0; };
  const auto leader = std::ranges::find_if(inputs, [](const OnnxModel::Input& input) { return !input.axes.empty(); });
  const bool has_open_batch = std::ranges::any_of(inputs, is_open);
  const TrainingSettings in_file{.batch_size = has_open_batch           ? usual_batch
                                               : leader != inputs.end() ? leader->axes[0].extent
                                                                        : 1};

  onert::Settings settings = onert::common_settings(in_file, step.settings, false);
  if (onert::Setting& batch = *settings.find("batch_size"); has_open_batch && batch.origin != "flag")
    batch.origin = "default";
  const bool has_loss = step.settings.loss || !step.minimize.empty();
  const bool trains = purpose == Purpose::Training || (purpose == Purpose::Either && has_loss);
  TrainingSettings used{.batch_size = settings.values.batch_size};
  OnnxStepOptions how{.import = {.most_turns = step.most_turns, .variables = stored.names}};
  if (trains) {
    if (!has_loss)
      throw Error(fmt::format(
          "{}: training needs a loss; name one of its outputs with --minimize, or add one with --loss", path));
    if (!settings.values.optimizer)
      throw Error(fmt::format("{}: training needs an optimizer, such as --optimizer adamw,learning_rate=2e-5", path));
    settings.values.loss = step.settings.loss;
    settings.values.reduction = step.settings.reduction.value_or(TrainingSettings::Reduction::SumOverBatchSize);
    used = settings.values;
    used.batch_size = whole_batch(used.batch_size.value_or(1), step);
  }
  how.minimize = step.minimize;

  std::erase_if(settings.listed, [](const onert::Setting& setting) { return setting.value.is_null(); });

  const ModelStepOptions choices{step.settings.accuracy,
                                 step.freeze,
                                 step.train_constants ? Constants::Trained : Constants::Fixed,
                                 {},
                                 step.skip_non_finite,
                                 stored.trainable,
                                 stored.adapters,
                                 step.optimizer_state.value_or(OptimizerState::Full)};
  const auto make = [&](const OnnxStepOptions& own) { return make_step(model, step_name(path), used, choices, own); };
  Source source{with_usual_capacity(options, model, how, make), std::nullopt, settings, model};
  if (model.has_doubles()) warn("{}: it has tensors of f64, which are computed as f32", path);
  if (purpose == Purpose::Training) describe_training(source.made.step, path);
  return source;
}

} // namespace halograd::command
