#pragma once

// Training settings under onert's names, as a file and the flags give them.

#include <set>

#include <nlohmann/json.hpp>

#include "halograd/model_file.h"

namespace halograd::command::onert {

inline constexpr std::int64_t default_epochs = 5;

/// In place of the file's settings.
struct SettingOptions {
  std::optional<std::int64_t> batch_size;
  std::string optimizer;
  std::optional<double> learning_rate;
  std::optional<std::int64_t> epochs;
  std::int64_t default_epochs_of_step = 1; ///< a model file has `default_epochs`
  std::optional<TrainingSettings::Loss> loss;
  std::optional<TrainingSettings::Reduction> reduction;
  std::optional<int> trainable_operators; ///< counted from the last; -1 for all
  bool from_logits = false;
  bool accuracy = false;
};

/// One setting, and where its value came from.
struct Setting {
  std::string name;
  nlohmann::json value; ///< null if nothing gives it
  std::string flag;
  std::string origin; ///< "flag", "file", "checkpoint" or "default"

  std::string value_text() const;
  /// Such as "from --batch_size".
  std::string origin_text() const;
};

struct Settings {
  TrainingSettings values;
  std::vector<Setting> listed;

  Setting* find(std::string_view name);
  nlohmann::json to_json() const;
};

/// The settings that both step files and model files have.
Settings common_settings(const TrainingSettings& file, const SettingOptions& options, bool for_model_file);
/// A flag wins over the file. Those that neither gives stay empty, but for the epochs and the trainable operators.
Settings settings_of(const ModelFile& model_file, const SettingOptions& options);
/// Fails, naming each with its flag, unless all of these are given.
void require_settings(const Settings& settings, const std::set<std::string>& names, const std::string& path);
/// What to store in a model file. A number of epochs that is only the default is left out.
TrainingSettings to_store(const Settings& settings);

} // namespace halograd::command::onert
