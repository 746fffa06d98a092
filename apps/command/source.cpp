#include "apps/command/source.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "backends/link/toolchain.h"
#include "backends/runtime/checkpoint/sources.h"
#include "dsl/step/step_data.h"
#include "halograd/step_file.h"
#include "support/files.h"
#include "support/text_file.h"

namespace halograd::command {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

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

bool is_dsl_source(const std::string& path) {
  return std::set<fs::path>{".cpp", ".cc", ".cxx", ".c++", ".C"}.contains(fs::path(path).extension());
}

/// Builds and runs a program that calls `step_main`, and returns its step file.
fs::path step_from_source(const std::string& path) {
  static std::map<std::string, TemporaryFolder> built; // a generated library may need it for each of several targets
  const TemporaryFolder& work = built[path];
  fs::path step = work.path() / (fs::path(path).stem() += ".step");
  if (fs::exists(step)) return step;
  read_file(path); // so that a missing file is named as by the other readers
  const fs::path program = work.path() / "generator";
  const fs::path libraries = installation() / "lib";
  std::vector<std::string> command = backend::host_tool(backend::Tool::Cxx);
  command.insert(command.end(),
                 {"-std=c++20", "-isystem", installation() / "include", path.starts_with('-') ? "./" + path : path});
  for (const std::string& flag : tool_command("CXXFLAGS", "-O0")) command.push_back(flag);
  command.insert(command.end(),
                 {libraries / "libhalograd_dsl.so", "-Xlinker", "-rpath", "-Xlinker", libraries, "-o", program});
  try {
    run_tool(command);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: it does not build: {}", path, error.what()));
  }
  try {
    fmt::print(stderr, "{}", run_tool({program, step}));
  } catch (const Error& error) {
    const std::string_view text = error.what();
    throw Error(fmt::format("{}: its program failed:\n{}", path, text.substr(text.find('\n') + 1)));
  }
  if (!fs::exists(step)) throw Error(fmt::format("{}: it wrote no step; its main must call halograd::step_main", path));
  return step;
}

Step read_step(const std::string& path, const StepOverrides& overrides, std::string_view advice = {}) {
  const std::string file = is_dsl_source(path) ? step_from_source(path).string() : path;
  try {
    return load_step(file, overrides);
  } catch (const Error& error) {
    throw Error(fmt::format("{}{}{}", path, std::string_view(error.what()).substr(file.size()), advice));
  }
}

Source load_step_file(const StepOptions& options, const std::string& path, StoredWeights stored) {
  if (options.settings.loss || options.settings.reduction)
    throw Error(fmt::format("{}: a step's loss is in its source; --loss and its reduction are for model files", path));
  if (options.settings.trainable_operators.value_or(-1) != -1)
    throw Error(fmt::format("{}: a step has no numbered operators; use --freeze NAME", path));
  Step step = read_step(path, {});
  onert::Settings settings = onert::common_settings(settings_in(step), options.settings, false);
  if (options.lora.targets.empty() && Source{{step}}.has_adapters()) {
    stored.adapters.clear();
    stored.trainable = options.trainable;
  }
  StepOverrides overrides{.batch = options.settings.batch_size,
                          .freeze = options.freeze,
                          .skip_non_finite = options.skip_non_finite,
                          .trainable = stored.trainable,
                          .lora = stored.adapters,
                          .optimizer_state = options.optimizer_state};
  if (std::optional<OptimizerSettings> chosen = settings.values.optimizer;
      chosen && !options.settings.optimizer.empty()) {
    if (settings.values.learning_rate) chosen->values["learning_rate"] = *settings.values.learning_rate;
    overrides.optimizer = make_optimizer(*chosen);
  }
  const bool grows = options.ranks > 1 && !options.split_batch && settings.values.batch_size;
  if (grows) overrides.batch = whole_batch(settings.values.batch_size.value_or(1), options);
  if (overrides.batch || overrides.optimizer || !overrides.freeze.empty() || overrides.skip_non_finite ||
      overrides.trainable || !overrides.lora.empty() || overrides.optimizer_state)
    step = read_step(path, overrides, grows ? "\nWith --split-batch, the ranks divide the step's own batch" : "");
  std::erase_if(settings.listed, [](const onert::Setting& setting) { return setting.value.is_null(); });
  return {{step}, std::nullopt, settings};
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

/// Tells the user of added weights and fixed constants, which the file alone does not show.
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

Source load_model_file(const StepOptions& options, ModelFile model_file, Purpose purpose, const WeightOptions& weights,
                       const StoredWeights& stored) {
  model_file.options = {.trains_added = !options.no_added_weights, .ties = !options.untie_weights};
  const std::set<std::string> for_training = {"learning_rate", "optimizer", "loss", "loss_reduction_type"};
  onert::Settings settings = settings_of(model_file, options.settings);
  const auto says_how = [&](const onert::Setting& one) {
    return for_training.contains(one.name) && !one.value.is_null();
  };
  const bool trains =
      purpose == Purpose::Training || (purpose == Purpose::Either && std::ranges::any_of(settings.listed, says_how));
  const ModelStepOptions how{options.settings.accuracy,
                             options.freeze,
                             options.train_constants ? Constants::Trained : Constants::Fixed,
                             options.input_shapes,
                             options.skip_non_finite,
                             stored.trainable,
                             stored.adapters,
                             options.optimizer_state.value_or(OptimizerState::Full)};
  TrainingSettings used = settings.values;
  if (trains) {
    make_step(model_file, "model", {.batch_size = 1}, how); // what is not supported matters more than what is missing
    std::set<std::string> needed = for_training;
    needed.insert("batch_size");
    require_settings(settings, needed, model_file.path());
    used.batch_size = whole_batch(used.batch_size.value_or(1), options);
  } else {
    used = {.batch_size = used.batch_size.value_or(1)};
  }
  ModelStep made = make_step(model_file, step_name(model_file.path()), used, how);
  for (const std::string& checkpoint : {weights.last(), weights.resumed}) {
    if (checkpoint.empty() || !holds_untied_weights(checkpoint, made.weights)) continue;
    fmt::print(stderr, "{}: it has separate values for weights that the model shares, so they stay separate\n",
               checkpoint);
    model_file.options.ties = false;
    made = make_step(model_file, step_name(model_file.path()), used, how);
  }
  if (purpose == Purpose::Training) describe_weights(made, model_file.path());
  if (!trains && purpose == Purpose::Either) {
    fmt::print(stderr,
               "{}: it has no training settings, so this is for 'predict' alone, with a batch of {}. Training needs "
               "--batch_size, --learning_rate, --optimizer, --loss and --loss_reduction_type\n",
               model_file.path(), used.batch_size.value_or(1));
  }
  return {std::move(made), model_file, settings};
}

/// A pattern that matches just this text.
std::string literal_pattern(std::string_view text) {
  std::string pattern;
  for (const char c : text)
    pattern +=
        std::string_view("\\^$.|?*+()[]{}").find(c) != std::string_view::npos ? std::string{'\\', c} : std::string{c};
  return pattern;
}

} // namespace

std::int64_t whole_batch(std::int64_t batch, const StepOptions& options) {
  return options.split_batch ? batch : std::min(batch, max_extent) * options.ranks;
}

std::string step_name(const std::string& path) {
  std::string name = fs::path(path).stem();
  std::ranges::replace_if(
      name, [](unsigned char c) { return c < ' ' || c >= 127; }, '_');
  return name;
}

std::optional<std::string> Source::note(std::string_view name) const {
  return model_file ? model_file->note(name) : onnx ? onnx->note(name) : std::nullopt;
}

bool Source::has_adapters() const {
  return std::ranges::any_of(made.step.data().variables,
                             [](const auto& variable) { return variable->name.ends_with(adapter::alpha); });
}

StoredWeights::StoredWeights(const SessionOptions& options) : trainable(options.step.trainable) {
  std::set<std::string> heads;
  const WeightOptions& weights = options.weights;
  std::map<std::int64_t, std::set<std::string>> layers; // by rank
  const auto take = [&](const std::vector<std::string>& paths, const runtime::LoadRules& rules) {
    const runtime::Sources files(paths, rules);
    for (const auto& [name, source] : files.tensors) {
      names.insert(name);
      narrow_types.erase(name);
      if (const std::string& dtype = source.tensor->dtype; dtype == "F16" || dtype == "BF16")
        narrow_types[name] = dtype == "F16" ? f16 : bf16;
      if (source.file->peft && !adapter::is_factor(name) && (name.ends_with(".weight") || name.ends_with(".bias")) &&
          source.tensor->name.ends_with(name))
        heads.insert(literal_pattern(name));
      if (!name.ends_with(adapter::down) || source.tensor->shape.size() != 2) continue;
      const std::string layer = name.substr(0, name.rfind(adapter::down));
      if (source.file->peft || files.tensors.contains(layer + adapter::alpha))
        layers[source.tensor->shape[0]].insert(literal_pattern(layer));
    }
  };
  take(weights.all(), weights.rules(runtime::Match::Whole));
  if (!weights.resumed.empty()) take({weights.resumed}, {});
  if (!options.step.lora.targets.empty()) {
    adapters = {options.step.lora};
    return;
  }
  for (const auto& [rank, own] : layers) adapters.push_back({fmt::format("^(?:{})", fmt::join(own, "|")), rank});
  if (!trainable && !heads.empty())
    trainable = fmt::format("(?:{})(?:{})?", fmt::join(heads, "|"), adapter::transposed);
}

std::optional<ModelFile> open_model_file(const std::string& path) {
  const fs::path manifest = fs::path(path) / "metadata/MANIFEST";
  if (std::error_code none; !fs::exists(manifest, none))
    return ModelFile::recognises(path) ? std::optional(ModelFile(path)) : std::nullopt;
  const json listing = json::parse(read_text(manifest), nullptr, false);
  const auto models = listing.find("models");
  if (models == listing.end() || !models->is_array() || models->size() != 1 || !models->front().is_string())
    throw Error(fmt::format("{}: it must list one file under \"models\"", manifest.string()));
  return ModelFile(fs::path(path) / models->front().get<std::string>());
}

namespace {

Source load_by_kind(const SessionOptions& options, const std::string& path, Purpose purpose,
                    const StoredWeights& stored) {
  const StepOptions& step = options.step;
  if (OnnxModel::recognises(path)) return load_onnx_model(options, path, purpose, stored);
  if (!step.minimize.empty() || !step.capacities.empty() || step.most_turns > 0)
    throw Error(fmt::format("{}: --minimize, --axis and --most-turns are for .onnx files", path));
  const std::optional<ModelFile> model_file = is_dsl_source(path) ? std::nullopt : open_model_file(path);
  return model_file ? load_model_file(step, *model_file, purpose, options.weights, stored)
                    : load_step_file(step, path, stored);
}

/// Tells the step the types of the flag and of the files.
void choose_frozen_types(Step& step, const StepOptions& options, const StoredWeights& stored) {
  detail::StepData& data = step.data();
  std::vector<detail::Write>& first_values = data.entry(ir::initialize_entry).writes;
  std::vector<ir::NodePtr> roots;
  for (const detail::Write& write : first_values) roots.push_back(write.value);
  std::set<ir::VariablePtr> read;
  for (const ir::NodePtr& node : ir::topological_order(roots)) read.insert(node->variable);
  std::set<ir::VariablePtr> replaced;
  for (const auto& variable : data.variables) {
    if (options.frozen_type) variable->frozen_type = options.frozen_type;
    const std::string& name =
        stored.names.contains(variable->name) ? variable->name : adapter::untransposed(variable->name);
    if (!stored.names.contains(name) || !detail::may_be_narrow(*variable)) continue;
    variable->source_type = stored.narrow_types.contains(name) ? stored.narrow_types.at(name) : f32;
    const bool is_narrow =
        variable->frozen_type ? variable->frozen_type != FrozenType::F32 : variable->source_type != f32;
    if (is_narrow && !read.contains(variable)) replaced.insert(variable);
  }
  // Drawing first values that a file replaces would take the memory of a whole f32 matrix.
  std::erase_if(first_values, [&](const detail::Write& write) { return replaced.contains(write.variable); });
}

/// A mistyped --skip would load the very tensor that was to be left out.
void warn_of_idle_skips(const WeightOptions& weights, const Step& step) {
  if (weights.skips.empty()) return;
  runtime::LoadRules rules;
  rules.add_patterns(weights.renames, {});
  const runtime::Sources files(weights.all(), rules);
  for (const std::string& pattern : weights.skips) {
    rules.add_patterns({}, {pattern});
    if (std::ranges::none_of(files.tensors, [&](const auto& named) { return rules.is_skipped(named.first); }) &&
        std::ranges::none_of(step.data().variables, [&](const auto& own) { return rules.is_skipped(own->name); }))
      warn("--skip '{}' matches no tensor's whole name", pattern);
  }
}

} // namespace

Source load_source(const SessionOptions& options, const std::string& path, Purpose purpose) {
  const StoredWeights stored(options);
  Source source = load_by_kind(options, path, purpose, stored);
  choose_frozen_types(source.made.step, options.step, stored);
  warn_of_idle_skips(options.weights, source.made.step);
  return source;
}

void write_model_file(const std::string& path, const ModelFile& model_file, const std::string& bytes) {
  write_file(path, bytes);
  if (model_file.is_tflite() ? fs::path(path).extension().string().starts_with(".circle") : path.ends_with(".tflite"))
    warn("{}: it is a {} file, as the model was", path, model_file.is_tflite() ? ".tflite" : "circle");
}

} // namespace halograd::command
