#pragma once

// How a step's values change with the number of examples. Pooling batches and changing the batch size both rest on it.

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
  double terms = 1;    ///< if it is a sum over fixed axes, their size: dividing by that makes a mean, not a constant

  bool is_factor() const { return kind <= Kind::Fixed; }
};

/// The scaling of everything that some nodes are computed from. They have at most one batch axis among them.
class ScalingAnalysis {
public:
  explicit ScalingAnalysis(const std::vector<ir::NodePtr>& roots);

  Scaling of(const Expr& e);
  /// Null if the nodes depend on no batch axis.
  const ir::NodePtr& batch_count() const { return batch_count_; }
  /// The first number met that may stand for the batch size, as in `sum(x) / 64.0` with a batch of 64.
  std::optional<double> batch_size_as_number() const { return suspect_; }

private:
  Scaling of_node(const ir::Node& node);
  Scaling of_formula(const Expr& e);
  Scaling as_mean_if_divided(const Scaling& scaling);
  void look_for_batch_size(const Expr& e);

  ir::NodePtr batch_count_;
  std::int64_t batch_ = 0;
  std::optional<double> suspect_;
  ir::NodeMap<Scaling> nodes_;
  ir::ExprMap<std::pair<Expr, Scaling>> expressions_;
};

} // namespace halograd::detail
