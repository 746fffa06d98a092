#pragma once

// A loop has no body of its own. Each of its tensors has a time axis, and holds all steps. Links make the graph
// circular, and the nodes on a circle are the ones that must be computed step by step. Everything else, such as an
// input's projection or a weight's gradient, is an ordinary node over all steps at once.

#include "halograd/ir/program.h"

namespace halograd::ir {

/// The carry that starts as `first` and runs along `steps`, which is inserted at `time_axis`.
NodePtr make_carry(const NodePtr& first, const Dim& steps, int time_axis, bool is_reversed);
/// `value`, holding these links.
NodePtr with_links(const NodePtr& value, std::vector<Link> links);
/// The positions of a carry's first and last step.
Expr first_step(const Node& carry);
Expr last_step(const Node& carry);

/// The scanned inputs of the loops whose bodies this thread is recording. Inside a body they are leaves for `grad`, as
/// the carries are.
NodeSet& open_loop_inputs();

/// Where an axis that runs through a loop is in one node.
struct NodeAxis {
  int in_domain;
  int in_shape;
};

/// The loops of an entry point, and an order in which its nodes can be computed.
class LoopNest {
public:
  struct Loop {
    int parent;                   ///< the loop around it, or -1
    std::vector<NodePtr> carries; ///< their first steps are stored before the loop
    std::vector<NodePtr> members; ///< in order, with those of inner loops

    const Node& carry() const { return *carries.front(); }
    const Dim& steps() const { return carry().shape[carry().time_axis]; }
  };

  explicit LoopNest(const EntryPoint& entry);

  /// The innermost loop that computes the node, or -1.
  int loop_of(const Node& node) const;
  /// All the loops that do, outermost first.
  std::vector<int> loops_of(const Node& node) const;
  bool is_in(const Node& node, int loop) const;
  /// For each member and each carry, the outermost loop that it belongs to.
  NodeMap<int> outermost_loops() const;
  /// Whether a carry's link leads back to it. If not, its `next` comes before it, and no loop is needed.
  bool is_circular(const Node& carry) const { return circular_.contains(&carry); }
  const NodePtr& next_of(const Node& carry) const { return nexts_.at(&carry); }

  /// The time axis of a loop's carries and members. It fails if a member reads another step than its own.
  NodeMap<NodeAxis> time_axes(int loop) const;
  /// The same for the batch axis. It is empty unless each example goes through the loop by itself.
  NodeMap<NodeAxis> batch_axes(int loop) const;

  std::vector<NodePtr> order; ///< operands first, and the members of each loop together
  std::vector<Loop> loops;    ///< each comes after the one around it

private:
  void arrange(const std::vector<NodePtr>& nodes, int parent);
  /// Follows an axis from the nodes in which `given` finds it. Empty if some member mixes its positions.
  NodeMap<NodeAxis> follow(const Loop& loop, const std::function<int(const Node&)>& given) const;

  NodeMap<NodePtr> nexts_;
  NodeMap<int> innermost_;
  NodeSet circular_;
};

} // namespace halograd::ir
