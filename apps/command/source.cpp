#include "apps/command/source.h"

#include <algorithm>
#include <numeric>
#include <sstream>

#include <fmt/format.h>

#include "apps/command/dsl_source.h"
#include "backends/runtime/checkpoint.h"
#include "backends/runtime/safetensors.h"
#include "dsl/step/step_data.h"
#include "halograd/files.h"
#include "halograd/step_file.h"

namespace halograd::command {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::int64_t onert_epochs = 5;

/// From text such as "adam" or "sgd,momentum=0.9". In onert's command lines and in model files, Adam is Keras's.
OptimizerSettings parse_optimizer(const std::string& text, bool for_model) {
  std::istringstream parts(text);
  OptimizerSettings settings;
  std::getline(parts, settings.name, ',');
  std::ranges::transform(settings.name, settings.name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (settings.name == "0") throw Error("--optimizer: the numbers are 1 for sgd and 2 for adam");
  if (settings.name == "1") settings.name = Sgd::name;
  if (settings.name == "2" || (for_model && settings.name == Adam::name)) settings.name = KerasAdam::name;
  for (std::string part; std::getline(parts, part, ',');) {
    const std::size_t equals = std::min(part.find('='), part.size());
    std::istringstream value(part.substr(std::min(equals + 1, part.size())));
    if (!(value >> settings.values[part.substr(0, equals)]) || !value.eof()) {
      throw Error(fmt::format("--optimizer: '{}' is not SETTING=NUMBER", part));
    }
  }
  make_optimizer(settings); // so that an unknown name fails here
  return settings;
}

/// The name, and the settings that are not the usual ones.
std::string optimizer_text(const OptimizerSettings& given, bool for_model) {
  const std::map<std::string, double> usual = make_optimizer({given.name}).settings.value_or(given).values;
  std::string text = for_model && given.name == KerasAdam::name ? std::string(Adam::name) : given.name;
  for (const auto& [name, value] : given.values) {
    if (name != "learning_rate" && value != usual.at(name)) text += fmt::format(",{}={}", name, value);
  }
  return text;
}

/// Lists one setting, and returns its value.
template <class T, class Show = std::identity>
std::optional<T> choose(Settings& settings, const char* name, const char* flag, const std::optional<T>& from_flag,
                        const std::optional<T>& from_file, const Show& show = {}) {
  const std::optional<T>& chosen = from_flag ? from_flag : from_file;
  settings.listed.push_back({name, chosen ? json(show(*chosen)) : json(), flag, from_flag ? "flag" : "file"});
  return chosen;
}

void choose_default(Settings& settings, const json& value) {
  if (Setting& last = settings.listed.back(); last.value.is_null()) last = {last.name, value, last.flag, "default"};
}

/// Those that both kinds of file have.
Settings common_settings(const TrainingSettings& file, const Options& options, bool for_model) {
  Settings result;
  TrainingSettings& values = result.values;
  std::optional<OptimizerSettings> optimizer;
  std::optional<double> rate = options.learning_rate;
  const char* rate_flag = "--learning_rate";
  if (!options.optimizer.empty()) {
    optimizer = parse_optimizer(options.optimizer, for_model);
    if (const auto own = optimizer->values.extract("learning_rate"); own && !rate) {
      rate = own.mapped();
      rate_flag = "--optimizer";
    }
  }
  values.learning_rate = choose(result, "learning_rate", rate_flag, rate, file.learning_rate);
  values.batch_size = choose(result, "batch_size", "--batch_size", options.batch_size, file.batch_size);
  values.optimizer = choose(result, "optimizer", "--optimizer", optimizer, file.optimizer,
                            [&](const OptimizerSettings& own) { return optimizer_text(own, for_model); });
  const std::int64_t usual_epochs = for_model || !options.raw_inputs.empty() ? onert_epochs : 1;
  values.epochs = choose(result, "epochs", "--epoch", options.epochs, file.epochs).value_or(usual_epochs);
  choose_default(result, usual_epochs);
  return result;
}

std::vector<int> last_operators(int count, const ModelFile& model) {
  if (count > model.operator_count()) {
    throw Error(fmt::format("{}: --num_of_trainable_ops is {}, but the model has {} operators", model.path(), count,
                            model.operator_count()));
  }
  std::vector<int> numbers(count < 0 ? model.operator_count() : count);
  std::iota(numbers.begin(), numbers.end(), model.operator_count() - static_cast<int>(numbers.size()));
  return numbers;
}

TrainingSettings settings_in(const Step& step) {
  TrainingSettings settings;
  for (const ir::NodePtr& input : step.data().inputs) {
    if (!settings.batch_size && !input->shape.empty() && input->shape[0].is_counted())
      settings.batch_size = input->shape[0].capacity();
  }
  for (const detail::EntryData& entry : step.data().entries) {
    if (entry.name != ir::train_entry || entry.objectives.empty()) continue;
    const Optimizer& optimizer = entry.objectives[0].groups.at(0).optimizer;
    settings.learning_rate = optimizer.learning_rate;
    settings.optimizer = optimizer.settings;
  }
  return settings;
}

/// The examples that all ranks have together.
std::int64_t whole_batch(std::int64_t batch, const Options& options) {
  return options.split_batch ? batch : std::min(batch, max_extent) * options.ranks;
}

Step read_step(const std::string& path, const StepOverrides& overrides, std::string_view advice = {}) {
  const std::string bytes = is_dsl_source(path) ? step_from_source(path) : read_file(path);
  try {
    return deserialize(bytes, overrides);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}{}", path, error.what(), advice));
  }
}

Source load_step_file(const Options& options, const std::string& path) {
  if (options.loss || options.reduction)
    throw Error(fmt::format("{}: a step's loss is in its source; --loss and its reduction are for model files", path));
  if (options.trainable_operators.value_or(-1) != -1)
    throw Error(fmt::format("{}: a step has no numbered operators; use --freeze NAME", path));
  Step step = read_step(path, {});
  Settings settings = common_settings(settings_in(step), options, false);
  StepOverrides overrides{
      .batch = options.batch_size, .freeze = options.freeze, .skip_non_finite = options.skip_non_finite};
  if (std::optional<OptimizerSettings> chosen = settings.values.optimizer; chosen && !options.optimizer.empty()) {
    if (settings.values.learning_rate) chosen->values["learning_rate"] = *settings.values.learning_rate;
    overrides.optimizer = make_optimizer(*chosen);
  }
  const bool grows = options.ranks > 1 && !options.split_batch && settings.values.batch_size;
  if (grows) overrides.batch = whole_batch(settings.values.batch_size.value_or(1), options);
  if (overrides.batch || overrides.optimizer || !overrides.freeze.empty() || overrides.skip_non_finite)
    step = read_step(path, overrides, grows ? "\nWith --split-batch, the ranks divide the step's own batch" : "");
  std::erase_if(settings.listed, [](const Setting& setting) { return setting.value.is_null(); });
  return {{step}, std::nullopt, settings};
}

/// The file's name without its extension, if a step can have that.
std::string step_name(const std::string& path) {
  std::string name = fs::path(path).stem();
  std::ranges::replace_if(
      name, [](unsigned char c) { return c < ' ' || c >= 127; }, '_');
  return name;
}

/// Whether the checkpoint has different values for two uses of a shared weight. Only separate parameters can hold
/// those.
bool holds_untied_weights(const std::string& path, const std::vector<AppliedModel::Weight>& weights) {
  try {
    const runtime::SafetensorsFile file(path);
    return std::ranges::any_of(weights, [&](const AppliedModel::Weight& weight) {
      return weight.untied != weight.parameter && file.tensors.contains(weight.untied) &&
             !runtime::holds_copy(file, weight.untied, weight.parameter);
    });
  } catch (const RuntimeError&) {
    return false; // loading it will say what is wrong
  }
}

/// Says what the file alone does not show.
void describe_weights(const ModelStep& made, const std::string& path) {
  std::set<std::string> trained;
  std::set<std::string> added;
  std::set<std::string> fixed;
  for (const AppliedModel::Weight& weight : made.trained)
    (weight.added_shape.empty() ? trained : added).insert(weight.parameter);
  for (const AppliedModel::Weight& weight : made.weights) {
    if (weight.is_fixed && weight.added_shape.empty()) fixed.insert(weight.parameter);
  }
  if (added.empty() && fixed.empty()) return;
  fmt::print(stderr,
             "{}: weights that train: {} of the file's, and {} that its converter left out. Masks, scales and other "
             "fixed constants: {}\n",
             path, trained.size(), added.size(), fixed.size());
}

Source load_model_file(const Options& options, ModelFile model, Purpose purpose) {
  model.options = {.trains_added = !options.no_added_weights, .ties = !options.untie_weights};
  const std::set<std::string> for_training = {"learning_rate", "optimizer", "loss", "loss_reduction_type"};
  Settings settings = settings_of(model, options);
  const auto says_how = [&](const Setting& one) { return for_training.contains(one.name) && !one.value.is_null(); };
  const bool trains =
      purpose == Purpose::Training || (purpose == Purpose::Either && std::ranges::any_of(settings.listed, says_how));
  const ModelStepOptions how{options.accuracy, options.freeze,
                             options.train_constants ? Constants::Trained : Constants::Fixed, options.input_shapes,
                             options.skip_non_finite};
  TrainingSettings used = settings.values;
  if (trains) {
    make_step(model, "model", {.batch_size = 1}, how); // what is not supported matters more than what is missing
    std::set<std::string> needed = for_training;
    needed.insert("batch_size");
    require_settings(settings, needed, model.path());
    used.batch_size = whole_batch(used.batch_size.value_or(1), options);
  } else {
    used = {.batch_size = used.batch_size.value_or(1)};
  }
  ModelStep made = make_step(model, step_name(model.path()), used, how);
  for (const std::string& checkpoint : {options.weights, options.resume ? options.output : ""}) {
    if (checkpoint.empty() || !holds_untied_weights(checkpoint, made.weights)) continue;
    fmt::print(stderr, "{}: it has separate values for weights that the model shares, so they stay separate\n",
               checkpoint);
    model.options.ties = false;
    made = make_step(model, step_name(model.path()), used, how);
  }
  if (purpose == Purpose::Training) describe_weights(made, model.path());
  if (!trains && purpose == Purpose::Either) {
    fmt::print(stderr,
               "{}: it has no training settings, so this is for 'predict' alone, with a batch of {}. Training needs "
               "--batch_size, --learning_rate, --optimizer, --loss and --loss_reduction_type\n",
               model.path(), used.batch_size.value_or(1));
  }
  return {std::move(made), model, settings};
}

} // namespace

std::string Setting::value_text() const { return value.is_string() ? value.get<std::string>() : value.dump(); }

std::string Setting::origin_text() const {
  return origin == "flag" ? "from " + flag : origin == "default" ? "by default" : "from the " + origin;
}

Setting* Settings::find(std::string_view name) {
  const auto found = std::ranges::find(listed, name, &Setting::name);
  return found != listed.end() ? &*found : nullptr;
}

json Settings::to_json() const {
  json all = json::object();
  for (const Setting& one : listed)
    all[one.name] = one.value.is_null() ? json() : json{{"value", one.value}, {"from", one.origin}};
  return all;
}

Settings settings_of(const ModelFile& model, const Options& options) {
  const TrainingSettings file = model.settings();
  Settings result = common_settings(file, options, true);
  TrainingSettings& values = result.values;
  values.from_logits = file.from_logits || options.from_logits;
  values.loss = choose(result, "loss", "--loss", options.loss, file.loss, [](TrainingSettings::Loss loss) {
    return std::array{"sparse categorical crossentropy", "categorical crossentropy", "mean squared error"}.at(
        static_cast<int>(loss));
  });
  values.reduction =
      choose(result, "loss_reduction_type", "--loss_reduction_type", options.reduction, file.reduction,
             [](auto reduction) { return reduction == decltype(reduction)::Sum ? "sum" : "sum over batch size"; });
  std::optional<std::vector<int>> last;
  if (options.trainable_operators) last = last_operators(*options.trainable_operators, model);
  values.trainable_operators = choose(result, "num_of_trainable_ops", "--num_of_trainable_ops", last,
                                      file.trainable_operators, [&](const std::vector<int>& numbers) {
                                        const auto count = static_cast<int>(numbers.size());
                                        return numbers != last_operators(count, model)
                                                   ? json(numbers)
                                                   : json(count == model.operator_count() ? -1 : count);
                                      });
  choose_default(result, -1);
  return result;
}

void require_settings(const Settings& settings, const std::set<std::string>& names, const std::string& path) {
  const std::map<std::string, std::string> values = {{"learning_rate", "RATE"},
                                                     {"batch_size", "N"},
                                                     {"optimizer", "1 (sgd) or 2 (adam)"},
                                                     {"loss", "1 (mean squared error) or 2 (categorical crossentropy)"},
                                                     {"loss_reduction_type", "1 (sum over batch size) or 2 (sum)"}};
  std::string missing;
  for (const Setting& one : settings.listed) {
    if (names.contains(one.name) && one.value.is_null())
      missing += fmt::format("\n  {:<20} give {} {}", one.name, one.flag, values.at(one.name));
  }
  if (!missing.empty())
    throw Error(fmt::format("{}: these settings are missing, from both the file and the flags:{}", path, missing));
}

TrainingSettings to_store(const Settings& settings) {
  TrainingSettings stored = settings.values;
  if (std::ranges::find(settings.listed, "epochs", &Setting::name)->origin == "default") stored.epochs.reset();
  return stored;
}

std::optional<ModelFile> open_model(const std::string& path) {
  const fs::path manifest = fs::path(path) / "metadata/MANIFEST";
  if (std::error_code none; !fs::exists(manifest, none))
    return ModelFile::recognises(path) ? std::optional(ModelFile(path)) : std::nullopt;
  const json listing = json::parse(decode_text(read_file(manifest), manifest), nullptr, false);
  const auto models = listing.find("models");
  if (models == listing.end() || !models->is_array() || models->size() != 1 || !models->front().is_string())
    throw Error(fmt::format("{}: it must list one file under \"models\"", manifest.string()));
  return ModelFile(fs::path(path) / models->front().get<std::string>());
}

Source load_source(const Options& options, const std::string& path, Purpose purpose) {
  const std::optional<ModelFile> model = is_dsl_source(path) ? std::nullopt : open_model(path);
  return model ? load_model_file(options, *model, purpose) : load_step_file(options, path);
}

void write_model(const std::string& path, const ModelFile& model, const std::string& bytes) {
  write_file(path, bytes);
  if (model.is_tflite() ? fs::path(path).extension().string().starts_with(".circle") : path.ends_with(".tflite"))
    fmt::print(stderr, "warning: {}: it is a {} file, as the model was\n", path,
               model.is_tflite() ? ".tflite" : "circle");
}

} // namespace halograd::command
