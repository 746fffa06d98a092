#pragma once

// How a step's values change with the number of examples. Pooling batches and changing the batch size both rest on it.

#include <unordered_set>

#include "halograd/ir/node.h"

namespace halograd::detail {

struct Scaling {
  enum class Kind : std::uint8_t {
    Literal,
    Fixed,    ///< it depends on no input
    Count,    ///< a constant times a power of the number of examples
    Linear,   ///< data or a sum over data, times such a power
    Composite ///< a scalar that is any other function of those
  };
  Kind kind = Kind::Literal;
  int degree = 0;      ///< it grows as this power of the number of examples: 1 for a sum over the batch, 0 for a mean
  double constant = 1; ///< the product of the literals that scale it
  double terms = 1;    ///< the size of the fixed axes that it is summed over, until it is divided by that
  /// If it is a sum over the batch that is divided by a number made of the batch size, as in `sum(x) / 64.0` with a
  /// batch of 64: which of those divisions. Otherwise -1.
  int division = -1;

  bool is_factor() const { return kind <= Kind::Fixed; }
};

/// The scaling of everything that some nodes are computed from. They have at most one batch axis among them.
class ScalingAnalysis {
public:
  explicit ScalingAnalysis(const std::vector<ir::NodePtr>& roots);

  Scaling of(const Expr& e);
  Scaling of(const ir::Node& node) const { return nodes_.at(&node); }
  /// Null if the nodes depend on no batch axis.
  const ir::NodePtr& batch_count() const { return batch_count_; }
  bool depends_on_batch(const Expr& e) const;
  /// Whether the node has no batch axis, and is computed from sums over the batch in a way that is not linear.
  bool combines_sums(const ir::Node& node) const { return combining_.contains(&node); }
  /// A number that may stand for the batch size.
  std::optional<double> batch_size_as_number() const;

private:
  Scaling of_node(const ir::Node& node);
  void note_summary(const ir::Node& node, const std::vector<ir::NodePtr>& operands, bool is_composite);
  Scaling of_formula(const Expr& e);
  Scaling noting_division(Scaling scaling);
  void look_for_batch_size(const Expr& e);

  ir::NodePtr batch_count_;
  std::int64_t batch_ = 0;
  std::optional<double> suspect_;
  std::vector<double> divisors_; ///< of each division; 0 once its result is divided by a count as well
  std::unordered_set<const ir::Node*> of_batch_;
  std::unordered_set<const ir::Node*> summaries_; ///< nodes that depend on the batch only through sums over it
  std::unordered_set<const ir::Node*> combining_;
  ir::NodeMap<Scaling> nodes_;
  ir::ExprMap<std::pair<Expr, Scaling>> expressions_;
};

} // namespace halograd::detail
