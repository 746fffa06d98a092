#pragma once

#include "backends/plan/blocks/blocks.h"
#include "backends/plan/blocks/family.h"

namespace halograd::backend {

/// The decisions about one family.
struct Cutting {
  std::vector<int> axes; ///< those of the seed's that are cut; none if the family is stored whole
  std::int64_t size = 1; ///< of a block on the last of them
  bool threads_take_blocks = false;
  Expr masked; ///< defined if masked columns are skipped
  std::string subject;
};

Cutting decide_cutting(const Family& family, const std::vector<std::vector<ir::NodePtr>>& passes, const Target& target,
                       PlanDecider& decider);

/// How many of the cut axes, from the first on, threads can divide among them in a pass over these nodes.
int shareable_cuts(const Family& family, const std::vector<ir::NodePtr>& pass, const Cutting& cutting);

} // namespace halograd::backend
