#pragma once

// Reading and writing .step files. docs/reference/formats.md describes their contents.

#include <filesystem>

#include "halograd/lora.h"
#include "halograd/step.h"

namespace halograd {

/// Training settings to use in place of those that a step file holds.
struct StepOverrides {
  std::optional<std::int64_t> batch; ///< of the entry points that share the batch size of "train"
  std::optional<Optimizer> optimizer;
  std::vector<std::string> freeze;      ///< scopes
  bool skip_non_finite = false;         ///< turns that option on in "train"
  std::optional<std::string> trainable; ///< a pattern for `Step::train_only`, which is applied after `lora`
  std::vector<LoraOptions> lora;
  std::optional<OptimizerState> optimizer_state;
};

/// A step as the bytes of a step file, and back. The same step always gives the same bytes.
std::string serialize(const Step& step);
Step deserialize(std::string_view bytes, const StepOverrides& overrides = {});

/// Write and read a step file. Errors name the file. A loaded step reads its large weights from the file when it needs
/// them.
void save_step(const Step& step, const std::filesystem::path& path);
Step load_step(const std::filesystem::path& path, const StepOverrides& overrides = {});

/// A `main` for a program that defines a step: saves what `build` returns to the file named by the one
/// argument, or prints why it could not.
int step_main(int argc, const char* const* argv, const std::function<Step()>& build);

} // namespace halograd
