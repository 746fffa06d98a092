#pragma once

// Weights that are computed from narrow frozen tensors, such as codes and scales. The planner sees each as one plain
// parameter with a `formula`. So it is laid out and multiplied as weights are, and no pass can store its widened
// values. Only kernels have the formula, in place of each read.

#include "halograd/ir/program.h"

namespace halograd::backend {

class NarrowWeights {
public:
  explicit NarrowWeights(std::set<const ir::Variable*> frozen) : frozen_(std::move(frozen)) {}

  /// Equal formulas are one parameter, in all entry points.
  ir::EntryPoint folded(const ir::EntryPoint& entry);

private:
  class Folder;

  std::set<const ir::Variable*> frozen_;
  std::map<const ir::Variable*, ir::NodePtr> leaves_;
  ir::ExprMap<std::vector<ir::NodePtr>> parameters_; ///< by their formulas' bodies
};

/// Null unless `node` reads such a parameter.
inline ir::NodePtr formula_of(const ir::Node& node) { return node.variable ? node.variable->formula : nullptr; }

/// The reads of stored tensors in a formula, that of the largest first.
std::vector<Expr> stored_reads(const Expr& formula);

} // namespace halograd::backend
