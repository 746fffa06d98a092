#include "apps/command/onert/settings.h"

#include <algorithm>
#include <numeric>
#include <sstream>

#include <fmt/core.h>

namespace halograd::command::onert {
namespace {

using nlohmann::json;

/// From text such as "adam" or "sgd,momentum=0.9". In onert's command lines and in model files, Adam is Keras's.
OptimizerSettings parse_optimizer(const std::string& text, bool for_model_file) {
  std::istringstream parts(text);
  OptimizerSettings settings;
  std::getline(parts, settings.name, ',');
  std::ranges::transform(settings.name, settings.name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (settings.name == "0") throw Error("--optimizer: the numbers are 1 for sgd and 2 for adam");
  if (settings.name == "1") settings.name = Sgd::name;
  if (settings.name == "2" || (for_model_file && settings.name == Adam::name)) settings.name = KerasAdam::name;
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
std::string optimizer_text(const OptimizerSettings& given, bool for_model_file) {
  const std::map<std::string, double> usual = make_optimizer({given.name}).settings.value_or(given).values;
  std::string text = for_model_file && given.name == KerasAdam::name ? std::string(Adam::name) : given.name;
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

std::vector<int> last_operators(int count, const ModelFile& model_file) {
  if (count > model_file.operator_count()) {
    throw Error(fmt::format("{}: --num_of_trainable_ops is {}, but the model has {} operators", model_file.path(),
                            count, model_file.operator_count()));
  }
  std::vector<int> numbers(count < 0 ? model_file.operator_count() : count);
  std::iota(numbers.begin(), numbers.end(), model_file.operator_count() - static_cast<int>(numbers.size()));
  return numbers;
}

} // namespace

Settings common_settings(const TrainingSettings& file, const SettingOptions& options, bool for_model_file) {
  Settings result;
  TrainingSettings& values = result.values;
  std::optional<OptimizerSettings> optimizer;
  std::optional<double> rate = options.learning_rate;
  const char* rate_flag = "--learning_rate";
  if (!options.optimizer.empty()) {
    optimizer = parse_optimizer(options.optimizer, for_model_file);
    if (const auto own = optimizer->values.extract("learning_rate"); own && !rate) {
      rate = own.mapped();
      rate_flag = "--optimizer";
    }
  }
  values.learning_rate = choose(result, "learning_rate", rate_flag, rate, file.learning_rate);
  values.batch_size = choose(result, "batch_size", "--batch_size", options.batch_size, file.batch_size);
  values.optimizer = choose(result, "optimizer", "--optimizer", optimizer, file.optimizer,
                            [&](const OptimizerSettings& own) { return optimizer_text(own, for_model_file); });
  const std::int64_t usual_epochs = for_model_file ? default_epochs : options.default_epochs_of_step;
  values.epochs = choose(result, "epochs", "--epochs", options.epochs, file.epochs).value_or(usual_epochs);
  choose_default(result, usual_epochs);
  return result;
}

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

Settings settings_of(const ModelFile& model_file, const SettingOptions& options) {
  const TrainingSettings file = model_file.settings();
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
  if (options.trainable_operators) last = last_operators(*options.trainable_operators, model_file);
  values.trainable_operators = choose(result, "num_of_trainable_ops", "--num_of_trainable_ops", last,
                                      file.trainable_operators, [&](const std::vector<int>& numbers) {
                                        const auto count = static_cast<int>(numbers.size());
                                        return numbers != last_operators(count, model_file)
                                                   ? json(numbers)
                                                   : json(count == model_file.operator_count() ? -1 : count);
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

} // namespace halograd::command::onert
