#pragma once

#include "backends/plan/fuse.h"

namespace halograd::backend {

/// Marks a map that is computed a second time, just before it is needed.
inline constexpr const char* recomputed_label = "computed again";

struct PlacedNode {
  ir::NodePtr node;
  /// Nodes share a kernel only if this is equal. It is 0 outside loops and blocks, for all but the nodes that are put
  /// off.
  int context;
};

/// The order in which nodes get their kernels. It goes by distance from the leaves, so a gradient's consumers come soon
/// after it, which keeps lifetimes short, and whatever an epilogue needs besides its reduction comes before that
/// reduction. A map that would only take memory if it were early, such as a transform of weights, is put off until its
/// first reader. The nodes of a loop or of a group of blocks stay together.
std::vector<PlacedNode> placing_order(const PlannedLoops& loops);

} // namespace halograd::backend
