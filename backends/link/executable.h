#pragma once

#include "backends/link/program_table.h"
#include "backends/link/shared_library.h"
#include "backends/runtime/instance.h"

namespace halograd::backend {

/// A kernel's code, loaded into this process.
struct LoadedCode {
  Code code;
  std::shared_ptr<const SharedLibrary> library; ///< null for a GPU, whose code each instance loads
};

/// Links and loads objects. Fails if this processor cannot run the target.
std::vector<LoadedCode> load(const std::vector<Code>& code, const Target& target);

/// A plan that is ready to run in this process. The plan must outlive it, and it must outlive its instances.
class Executable {
public:
  Executable(const Plan& plan, const Target& target, std::vector<LoadedCode> kernels,
             ProgramTable::Launches launches = ProgramTable::Launches::Shared);
  Executable(const Plan& plan, const Target& target, const std::vector<Schedule>& schedules);

  const Plan& plan() const { return plan_; }
  const ProgramTable& table() const { return table_; }
  const halograd_program& program() const { return table_.program(); }
  /// On a GPU, only those of `apart()` are sure to be compiled.
  const std::vector<LoadedCode>& kernels() const { return kernels_; }

  /// The same step with an action for each stage of each kernel, for an `Observer`. On a CPU that is this one.
  const Executable& apart() const;

private:
  const Plan& plan_;
  std::vector<LoadedCode> kernels_;
  ProgramTable table_;
  bool is_apart_;
  mutable std::shared_ptr<const Executable> apart_;
};

} // namespace halograd::backend
