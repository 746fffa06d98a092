// Shows and sets the training settings in a file.

#include "apps/command/commands.h"

namespace halograd::command {
namespace {

struct SettingsOptions {
  StepOptions step;
  std::string output;
};

void settings(const SettingsOptions& options, Result& result) {
  const std::string& path = options.step.paths.front();
  const std::optional<ModelFile> file = open_model_file(path);
  const onert::Settings chosen =
      file ? settings_of(*file, options.step.settings) : load_source({options.step}, path, Purpose::Either).settings;
  const bool changes =
      options.step.settings.from_logits ||
      std::ranges::any_of(chosen.listed, [](const onert::Setting& one) { return one.origin == "flag"; });
  if (!file && (changes || !options.output.empty()))
    throw Error(fmt::format(
        "{}: a step's settings are set in its source, or by the flags of each command, as an ONNX model's are", path));
  if (changes && options.output.empty()) throw Error("name the file to write with -o; it may be the model's own");
  if (file && !options.output.empty()) {
    // The format has no way to leave these unset.
    require_settings(chosen, {"optimizer", "loss", "loss_reduction_type"}, path);
    write_model_file(options.output, *file, file->rewritten({}, {}, to_store(chosen)));
  }
  result.json = {{"settings", chosen.to_json()}};
  for (const onert::Setting& one : chosen.listed) {
    result.line("{:<20} = {}", one.name,
                one.value.is_null() ? "not set" : fmt::format("{} ({})", one.value_text(), one.origin_text()));
  }
  if (!options.output.empty()) result.line("saved {}", options.output);
}

} // namespace

void declare_settings(Flags& flags) {
  SettingsOptions& options = flags.runs(settings);
  add_step_files(flags, options.step.paths);
  onert::add_setting_flags(flags, options.step.settings);
  onert::add_epochs(flags, options.step.settings);
  flags.output("-o,--output", options.output, "Write the model with these settings");
  flags.allow_update(options.output, &options.step.paths);
}

} // namespace halograd::command
