#pragma once

#include "backends/plan/fuse.h"

namespace halograd::backend {

/// Which steps of a loop's tensors are kept. A tensor that is read only within its own step keeps just that step. A
/// carry and its `next` are one array with one step more, or with two steps if only the last is read after the loop.
/// A tensor that is local to a block keeps one block.
class LoopStorage {
public:
  LoopStorage(const ir::EntryPoint& entry, const PlannedLoops& loops);

  /// The node whose memory this one has: for a link's `next` its carry, and otherwise itself.
  const ir::Node& owner(const ir::Node& node) const;
  /// The shape of that memory, and where an element is in it.
  Shape shape(const ir::Node& node) const;
  Indices position(const ir::Node& node, Indices at) const;

private:
  struct Kept {
    std::vector<int> single_steps;     ///< the time axes of which one step is kept
    std::map<int, std::int64_t> block; ///< the length that is kept of each axis that is cut into blocks
    bool is_padded = false;
    bool has_two_steps = false; ///< on a carry's own time axis
  };

  ir::NodeMap<const ir::Node*> carries_; ///< by their `next`
  ir::NodeMap<Kept> kept_;
};

} // namespace halograd::backend
