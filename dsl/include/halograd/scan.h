#pragma once

// Loops in a step. A C++ loop is unrolled into the step, which then grows with it. The body of `scan` is recorded once,
// and runs as often as the call needs. docs/guides/sequences.md has examples.

#include "halograd/tensor.h"

namespace halograd {

/// What one step of a loop gives, and what the whole loop gives.
struct Scanned {
  std::vector<Tensor> carries; ///< the values for the next step, or those after the last
  std::vector<Tensor> outputs; ///< of one step, or of all steps along a new axis
};

/// One step. It takes the carried values and this step's part of each input. It runs once, to record the formulas, and
/// may use tensors from outside and declare layers. `Step::random_key` gives another key at each step.
using ScanBody = std::function<Scanned(const std::vector<Tensor>& carries, const std::vector<Tensor>& inputs)>;

/// The options of `scan`.
struct ScanOptions {
  int axis = 0; ///< the time axis of the inputs and of the outputs; 1 for [batch, time, ...]. Scalars stack to [time]
  bool reverse = false; ///< goes from the last position to the first. Each output stays at its input's position
};

/// Runs `body` for each position on the time axis of `inputs`, like `jax.lax.scan`. The carries start as `initial`, and
/// keep its types and shapes. If the time axis has a run-time length, the loop has that many steps. The results have
/// gradients of any order, and a body may itself use `scan` and `grad`. For that `grad`, the body's arguments
/// depend on nothing outside it.
Scanned scan(const std::vector<Tensor>& initial, const std::vector<Tensor>& inputs, const ScanBody& body,
             const ScanOptions& options = {}, Location where = Location::here());
/// The same for a number of `steps`. The body's one input is the step's position, an i32 scalar.
Scanned scan(const std::vector<Tensor>& initial, const Dim& steps, const ScanBody& body,
             const ScanOptions& options = {}, Location where = Location::here());

} // namespace halograd
