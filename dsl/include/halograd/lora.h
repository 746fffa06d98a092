#pragma once

// Low-rank adapters. docs/guides/fine-tune.md shows their use.

#include "halograd/step.h"

namespace halograd {

/// The options of `add_lora`.
struct LoraOptions {
  /// A regular expression for the matrices to adapt, such as "q_proj|v_proj". It must match a parameter's whole name,
  /// or its layer's name from the start or from any dot on.
  std::string targets;
  std::int64_t rank = 8;
  double alpha = 16; ///< an adapter's product is multiplied by alpha / rank
};

/// Freezes all parameters so far, and makes the step compute with W + alpha / rank * B A in place of each matrix W that
/// matches. Products with W get two thin ones beside them, so the sum is not formed. Call it after the model and before
/// `minimize`; a head that is declared later trains as usual. The first output or loss that uses LAYER.weight declares
/// its adapter, with PEFT's first values: LAYER.lora_A.weight [rank, in] and LAYER.lora_B.weight [out, rank].
void add_lora(Step& step, const LoraOptions& options, Location where = Location::here());

} // namespace halograd
