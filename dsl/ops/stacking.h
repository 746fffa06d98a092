#pragma once

#include "halograd/ir/node.h"

namespace halograd::ir {

/// Turns the graph of one step of a loop into that of all steps. Each node that varies gets a new first axis.
class Stacker {
public:
  /// `time` is the placeholder for the step's number, and was made before every other one. `stacked` has the other
  /// placeholders' values over all steps.
  Stacker(const Dim& steps, const NodePtr& time, NodeMap<NodePtr> stacked, const std::vector<NodePtr>& roots);

  /// A node under the roots, over all steps. One that does not vary is repeated.
  NodePtr stacked(const NodePtr& node);

private:
  bool varies(const NodePtr& node) const { return varying_.contains(node.get()); }
  NodePtr stack(const Node& old);
  Check stack(const Check& old);
  CustomGradient stack(const CustomGradient& old);

  Dim steps_;
  NodePtr time_;
  NodeSet varying_;
  NodeMap<NodePtr> stacked_;
};

} // namespace halograd::ir
