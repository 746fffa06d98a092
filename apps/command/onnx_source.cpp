// An ONNX model as the step that the flags ask for.

#include "apps/command/source.h"
#include "apps/data/data_file.h"
#include "dsl/step/step_data.h"

namespace halograd::command {
namespace {

constexpr std::int64_t usual_batch = 8;
constexpr std::int64_t usual_capacity = 128;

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
void settle_axes(const SessionOptions& options, const OnnxModel& model, const std::string& path, OnnxStepOptions& how) {
  how.capacities = options.step.capacities;
  const std::vector<OnnxModel::Input> inputs = model.inputs();
  std::set<std::string> batch_names;
  for (const OnnxModel::Input& input : inputs) {
    if (!input.axes.empty()) batch_names.insert(input.axes[0].name);
  }
  for (const bool guesses : {false, true}) {
    for (const OnnxModel::Input& input : inputs) {
      for (std::size_t i = 1; i < input.axes.size(); ++i) {
        const std::string& name = input.axes[i].name;
        if (name.empty() || batch_names.contains(name) || how.capacities.contains(name) ||
            how.fixed_lengths.contains(name))
          continue;
        const auto length = options.data.lengths.find(name);
        if (guesses) {
          how.capacities[name] = std::max(usual_capacity, length != options.data.lengths.end() ? length->second : 0);
          fmt::print(stderr, "{}: its axis '{}' takes lengths up to {}; --axis '{}=N' changes that\n", path, name,
                     how.capacities[name], name);
        } else if (const auto shape =
                       length == options.data.lengths.end() ? shape_in_data(options.data, input) : std::nullopt) {
          how.fixed_lengths[name] = std::max<std::int64_t>(shape->at(i), 1);
        }
      }
    }
  }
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
  settle_axes(options, model, path, how);
  const ModelStepOptions choices{step.settings.accuracy,
                                 step.freeze,
                                 step.train_constants ? Constants::Trained : Constants::Fixed,
                                 {},
                                 step.skip_non_finite,
                                 step.trainable,
                                 stored.adapters};
  Source source{make_step(model, step_name(path), used, choices, how), std::nullopt, settings, model};
  if (model.has_doubles()) warn("{}: it has tensors of f64, which are computed as f32", path);
  if (purpose == Purpose::Training) describe_training(source.made.step, path);
  return source;
}

} // namespace halograd::command
