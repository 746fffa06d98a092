#pragma once

#include "autotuner/database.h"

namespace halograd::tuning {

/// Measured choices of one step that do not apply to its plan, for one reason.
struct UnusedChoices {
  std::string reason;               ///< such as "they were measured with another lowering"
  std::vector<std::string> kernels; ///< each one's type, shape and the start of its digest
};

/// What the database holds for this step, and `plan` cannot use. `whole_plan` makes the plan with all entry points.
std::vector<UnusedChoices> unused_choices(const Database& database, const backend::Plan& plan,
                                          const std::function<backend::Plan()>& whole_plan);

} // namespace halograd::tuning
