// Trained weights in the form that other programs take.

#include "apps/command/export.h"

#include "apps/command/commands.h"
#include "apps/trainer/export.h"
#include "support/files.h"

namespace halograd::command {
namespace {

struct ExportOptions : SessionOptions {
  std::string output;
  bool as_adapter = false;
};

bool names_safetensors(const std::string& path) { return path.ends_with(".safetensors"); }

void export_weights(const ExportOptions& options, Result& result) {
  if (options.weights.all().empty()) throw Error("there is nothing to export; give the trained weights with --weights");
  const Session session(options, Purpose::Predicting);
  if (!options.as_adapter) check_exportable(session, options.output);
  const auto weights = session.load_weights();
  options.as_adapter ? save_adapter(*weights->instance, options.output)
                     : export_model(session, *weights->instance, options.output);
  result.json = {{"file", options.output}};
  result.line("exported {}", options.output);
}

} // namespace

void check_exportable(const Session& session, const std::string& path,
                      const std::optional<TrainingSettings>& settings) {
  const Source& source = session.source;
  if (!source.is_model() && (settings || !names_safetensors(path)))
    throw Error(
        fmt::format("{}: a step has no model file to export; use --save, or name a .safetensors file", session.path));
  if (source.onnx && settings)
    throw Error(fmt::format("{}: an ONNX file holds no training settings; use --export", session.path));
  if (source.onnx && !names_safetensors(path) && !OnnxModel::recognises(path))
    throw Error(fmt::format("{}: an ONNX model is exported as .onnx or as .safetensors", path));
  for (const std::string& file : source.onnx ? source.onnx->files() : std::vector<std::string>()) {
    if (is_same_file(file, path + ".data"))
      throw Error(fmt::format("{}: its data would replace the model's own, {}; name another file", path, file));
  }
  check_writable(path);
  if (names_safetensors(path)) refuse_checkpoint(path);
  if (source.model_file) source.model_file->rewritten({}, {}, settings);
}

void export_model(const Session& session, const runtime::Instance& instance, const std::string& path,
                  const std::optional<TrainingSettings>& settings) {
  const Source& source = session.source;
  if (names_safetensors(path) && !settings) return save_checkpoint(instance, path, HALOGRAD_MERGED);
  require_mergeable(instance);
  if (source.onnx) {
    const auto values = [&](const std::string& name) {
      return instance.find(name) != nullptr && trainer::has_changed(instance, name)
                 ? trainer::merged_values(instance, name)
                 : std::vector<float>();
    };
    return source.onnx->save(path, values, session.export_notes());
  }
  if (!source.model_file) return;
  // Weights from a checkpoint, and rounded ones, have changed even if they were not trained now.
  const bool has_others = !session.options.weights.all().empty() || !session.options.weights.resumed.empty() ||
                          source.has_adapters() || session.options.step.frozen_type;
  write_model_file(path, *source.model_file,
                   trainer::exported_model(*source.model_file, has_others ? source.made.weights : source.made.trained,
                                           instance, settings, session.export_notes()));
}

void declare_export(Flags& flags) {
  ExportOptions& options = flags.runs(export_weights);
  add_step_flags(flags, options);
  add_weight_flags(flags, options.weights);
  flags.output("-o,--output", options.output, "The file to write: a model in the format that it has, or .safetensors")
      ->required();
  flags.flag("--adapter", options.as_adapter, "Write the adapters into that folder as PEFT does, and merge nothing");
}

} // namespace halograd::command
