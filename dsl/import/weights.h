#pragma once

// Which of a file's constants are weights, which uses of them are one weight, and which weights the converter left out.

#include "dsl/import/structure.h"

namespace halograd::detail {

struct PlannedWeight {
  int input;    ///< of its operator, or AppliedModel::Weight's `gain_after` or `bias_after`
  int tie = -1; ///< uses that have the same number are one variable
  bool trains = false;
  bool is_declared = false; ///< the operator takes a weight here, whatever the rest of the graph is like

  // For one that the file lacks.
  Numbers added_shape;
  std::int64_t named_after = -1; ///< a tensor of its layer
};

/// For each operator its float constants, and then what is added to it. It is the same wherever the model is cut.
std::vector<std::vector<PlannedWeight>> plan_weights(const ModelGraph& graph);

} // namespace halograd::detail
