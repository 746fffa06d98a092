#pragma once

#include "dsl/ir/loops.h"

namespace halograd::backend {

/// An entry point's nodes and what each must wait for. The nodes of a unit, such as a loop, run together, so each of
/// them waits for all that the unit reads. Nodes go by their numbers, which are their places in the nest's order.
class Units {
public:
  /// Each outermost loop is a unit. The nest must outlive it.
  explicit Units(const ir::LoopNest& nest);

  void unite(const std::vector<int>& members);

  int size() const { return static_cast<int>(nest_.order.size()); }
  const ir::NodePtr& node(int number) const { return nest_.order[number]; }
  int number_of(const ir::Node& node) const { return numbers_.at(&node); }
  /// The node's own operands and readers, each once.
  const std::vector<int>& operands(int number) const { return operands_[number]; }
  const std::vector<int>& readers(int number) const { return readers_[number]; }
  /// The number of the node's unit, or -1.
  int unit_of(int number) const { return unit_of_[number]; }
  /// What the node waits for.
  const std::vector<int>& sources(int number) const {
    return unit_of_[number] < 0 ? operands_[number] : unit_sources_[unit_of_[number]];
  }

  /// All nodes, each after its sources.
  std::vector<int> order() const;
  /// For each node, the longest way to it from the leaves. A map counts 1, and any other node or a unit `heavy_step`.
  std::vector<int> depths() const;

private:
  const ir::LoopNest& nest_;
  ir::NodeMap<int> numbers_;
  std::vector<std::vector<int>> operands_;
  std::vector<std::vector<int>> readers_;
  std::vector<int> unit_of_;
  std::vector<std::vector<int>> unit_sources_;
};

inline constexpr int heavy_step = 16;

inline bool is_elementwise(const ir::Node& node) { return node.is_map() || node.is_assigning_scatter(); }
inline int step_of(const ir::Node& node) { return is_elementwise(node) ? 1 : heavy_step; }

} // namespace halograd::backend
