#pragma once

#include "backends/link/compile.h"

namespace halograd::backend {

/// An entry point as a GPU runs it: a plan in which each shared launch is one kernel.
struct LaunchPlan {
  /// What it runs is compiled if `own_code` is compiled or pending. Otherwise it has only what the arena depends on.
  LaunchPlan(const EntryPlan& own, std::vector<Kernel> own_kernels, const std::vector<Code>& own_code,
             const Target& target);

  EntryPlan plan;
  std::vector<Kernel> kernels; ///< the plan's own, and then one for each shared launch, which has only its buffers
  std::vector<Code> code;
  std::vector<std::vector<int>> members; ///< for each action, those of the original plan that it runs a stage of
};

/// The code of every launch in these entry points, each once, and last that of the checks.
std::vector<Code> launched_code(const Plan& plan, const std::vector<Code>& code, const Target& target);

} // namespace halograd::backend
