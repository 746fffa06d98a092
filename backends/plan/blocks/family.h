#pragma once

#include "backends/plan/units.h"

namespace halograd::backend {

/// A wide product, the equally large tensors that maps connect it with, and all that reads them.
struct Family {
  ir::NodePtr seed;               ///< the first wide product. Axes go by their numbers in its shape
  std::vector<int> rows;          ///< the axes along which every node reads wide tensors only at its own position
  int column = -1;                ///< the axis that is reduced first
  std::vector<ir::NodePtr> nodes; ///< operands first
  ir::NodeSet wide;
  ir::NodeMap<std::vector<int>> axes; ///< for each node, where each of the seed's axes is in its domain, or -1

  bool has(const ir::NodePtr& node) const { return axes.contains(node.get()); }
  bool is_reduced(const ir::Node& node, int axis) const { return axes.at(&node)[axis] >= std::ssize(node.shape); }
};

/// How many times larger a sum of products is than the largest of its factors that is no variable. 0 for other nodes.
double widening(const ir::Node& node);
inline bool is_wide_product(const ir::Node& node) { return widening(node) >= 2; }

/// Nothing if a wide tensor must be stored whole, or no axis can be cut. `pinned` nodes are the entry point's roots.
std::optional<Family> family_of(const ir::NodePtr& seed, const Units& units, const ir::NodeSet& pinned);

/// The family's nodes in the fewest fusion groups, each with its operands first. A node goes into a later group if it
/// needs all blocks of an earlier one, and a wide node into every group that reads it.
std::vector<std::vector<ir::NodePtr>> passes_of(const Family& family, const Units& units);

/// A condition on the seed's indices, under which a column adds nothing to any result of its row, provided that the row
/// has some column where it does not hold. It reads no node of the family. Undefined if there is no such mask.
Expr masked_condition(const Family& family);

/// Splits axes that a reshape has merged, so that wide products and their readers index each other by whole axes.
ir::EntryPoint unmerge_axes(const ir::EntryPoint& entry);

} // namespace halograd::backend
