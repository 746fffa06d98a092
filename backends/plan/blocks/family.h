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

/// Writes a family's formulas over the indices of its seed, with the wide maps that they read written out.
class SeedTerms {
public:
  explicit SeedTerms(const Family& family) : family_(family), indices_(ir::bound_indices(family.seed->shape)) {}

  const Indices& indices() const { return indices_; }
  /// A position in a member's domain. An axis that is none of the seed's gets an index of its own.
  const Indices& position_in(const ir::Node& node);
  /// The member's formula at that position.
  Expr of(const ir::Node& node);

private:
  Expr written_out(const Expr& formula);

  const Family& family_;
  Indices indices_;
  ir::NodeMap<Indices> positions_;
  std::vector<Expr> kept_; ///< so that no address in a map of expressions is used again
  ir::ExprMap<Expr> written_;
};

/// The family's nodes in the fewest fusion groups, each with its operands first. A node goes into a later group if it
/// needs all blocks of an earlier one, and a wide node into every group that reads it.
std::vector<std::vector<ir::NodePtr>> passes_of(const Family& family, const Units& units);

/// A condition on the seed's indices, under which a column adds nothing to any result of its row, provided that the row
/// has some column where it does not hold. It reads no node of the family. Undefined if there is no such mask.
Expr masked_condition(const Family& family);

/// Splits axes that a reshape has merged, so that wide products and their readers index each other by whole axes.
ir::EntryPoint unmerge_axes(const ir::EntryPoint& entry);

} // namespace halograd::backend
