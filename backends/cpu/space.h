#pragma once

#include <map>

#include "backends/codegen/code.h"
#include "backends/cpu/cycle_model.h"
#include "backends/schedule/schedule.h"

namespace halograd::backend::cpu {

/// The CPU schedule space of one kernel. It keeps the estimates that are common to all its schedules.
class Space : public Decisions {
public:
  Space(const Kernel& kernel, const Target& target);

  Tiling decide(const Chooser& choose);
  /// The tiling that a schedule from `decide` stands for.
  Tiling tiling_of(const Schedule& schedule) { return decide(replay(schedule)); }

  /// A rough count for one core.
  double cycles() const;

  void ask(const Chooser& choose) override { decide(choose); }
  Traits traits(const Schedule& schedule) override { return model_.traits(tiling_of(schedule)); }

private:
  class Decider;

  const Kernel& kernel_;
  Target target_; ///< with the lanes and the caches as the kernel's widest floats find them
  CycleModel model_;
  Choice vector_{"vector"};
  double cycles_;                                                      ///< under the preferred vector axis
  std::map<std::pair<int, int>, std::vector<std::vector<int>>> tiles_; ///< by vector axis and lanes
};

std::unique_ptr<Lowered> lower(const Kernel& kernel, const Schedule& schedule, const Target& target);

} // namespace halograd::backend::cpu
