#pragma once

// A step file or a model file, with the settings that it and the flags give.

#include "apps/command/options.h"

namespace halograd::command {

enum class Purpose : std::uint8_t {
  Training,
  Predicting,
  Either ///< a model file is for training if anything says how
};

struct Source {
  ModelStep made;                      ///< for a step file, just the step
  std::optional<ModelFile> model_file; ///< empty for a step file
  onert::Settings settings;
};

/// The model file that a path stands for, which may be an nnpackage folder. Empty for a step file.
std::optional<ModelFile> open_model_file(const std::string& path);
/// The checkpoints in `weights` decide whether a model file's shared weights stay tied.
Source load_source(const StepOptions& options, const std::string& path, Purpose purpose,
                   const WeightOptions& weights = {});

/// Writes a model file's bytes, and warns if the name promises another format.
void write_model_file(const std::string& path, const ModelFile& original, const std::string& bytes);

} // namespace halograd::command
