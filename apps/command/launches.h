#pragma once

#include "apps/command/commands.h"
#include "backends/gpu/resources.h"
#include "backends/link/launches.h"

namespace halograd::command {

/// What `explain` says of a GPU's launches.
class LaunchReport {
public:
  LaunchReport(const backend::EntryPlan& plan, const std::vector<backend::Kernel>& kernels,
               const std::vector<backend::Code>& code, const backend::Target& target);

  /// A line under a kernel's row for each launch that it has a stage in.
  void add_those_of(int action, Result& result) const;
  void add_total(Result& result) const;

private:
  struct Launch {
    backend::Code::Stage stage;
    backend::gpu::Resources resources;
    std::size_t kernels; ///< that share it
  };

  std::vector<Launch> launches_;
  std::multimap<int, std::size_t> by_action_;
  int checks_ = 0;
  bool has_loops_ = false;
  std::string architecture_;
};

} // namespace halograd::command
