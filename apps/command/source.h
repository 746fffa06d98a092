#pragma once

// A step file or a model file, with the settings that it and the flags give.

#include "apps/command/options.h"
#include "halograd/onnx.h"

namespace halograd::command {

enum class Purpose : std::uint8_t {
  Training,
  Predicting,
  Either ///< a model file is for training if anything says how
};

struct Source {
  ModelStep made;                      ///< for a step file, just the step
  std::optional<ModelFile> model_file; ///< for circle and TensorFlow Lite
  onert::Settings settings;
  std::optional<OnnxModel> onnx;

  bool is_model() const { return model_file || onnx; }
  /// The model's metadata of that name.
  std::optional<std::string> note(std::string_view name) const;
  bool has_adapters() const;
};

/// The model file that a path stands for, which may be an nnpackage folder. Empty for a step file.
std::optional<ModelFile> open_model_file(const std::string& path);
/// Reads a file once, however often it is asked for.
const OnnxModel& open_onnx_model(const std::string& path);

/// The options' checkpoints decide which adapters the step has, and whether a model file's shared weights stay tied.
Source load_source(const SessionOptions& options, const std::string& path, Purpose purpose);

/// What the checkpoints that a command loads say about its step.
struct StoredWeights {
  explicit StoredWeights(const SessionOptions& options);

  std::set<std::string> names;
  std::map<std::string, DType> narrow_types; ///< of the tensors that they have in 16 bits
  /// Those of --lora, or else those that the checkpoints have values for.
  std::vector<LoraOptions> adapters;
  /// That of --trainable. Without that flag and --lora, the layers that a PEFT folder holds whole go on training.
  std::optional<std::string> trainable;
};

Source load_onnx_model(const SessionOptions& options, const std::string& path, Purpose purpose,
                       const StoredWeights& stored);

/// The file's name without its extension, if a step can have that.
std::string step_name(const std::string& path);
/// The examples that all ranks have together.
std::int64_t whole_batch(std::int64_t batch, const StepOptions& options);

/// Writes a model file's bytes, and warns if the name promises another format.
void write_model_file(const std::string& path, const ModelFile& original, const std::string& bytes);

} // namespace halograd::command
