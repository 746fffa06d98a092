#pragma once

// The flags that onert_train's command lines have, beyond those that halograd has anyway.

#include "apps/command/flags.h"
#include "apps/command/onert/settings.h"

namespace halograd::command::onert {

/// Files of bare numbers.
struct RawOptions {
  std::string inputs;
  std::string targets;
  std::optional<std::int64_t> length; ///< how many examples to use, of any kind of file
};

struct TrainingOptions {
  float validation_split = 0;
  std::string export_model;
  std::string export_with_settings;
  bool report_memory = false;
  int verbosity = 0;
};

/// The arguments as CLI11 takes them: the last first, and without a colon in a flag's name.
std::vector<std::string> arguments_for_parser(int argc, char** argv);

/// These change a step, and so belong to every command that takes one.
void add_setting_flags(Flags& flags, SettingOptions& options);
void add_epochs(Flags& flags, SettingOptions& options);
void add_raw_flags(Flags& flags, RawOptions& options);
void add_training_flags(Flags& flags, TrainingOptions& options, const RawOptions& raw);

} // namespace halograd::command::onert
