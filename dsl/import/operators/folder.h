#pragma once

#include "dsl/ops/support.h"

#include <map>
#include <optional>

namespace halograd::operators {

/// Works out the small tensors with which a model computes its shapes. Each element becomes a formula: a constant, or
/// arithmetic on run-time lengths. In a formula the batch is a stand-in that has a range, so comparisons can be
/// decided.
class Folder {
public:
  static constexpr std::int64_t most_elements = 64;

  /// With `is_fixed`, formulas have the batch's capacity, and the caller must require full batches.
  void set_batch(const Dim& batch, bool is_fixed);

  /// `x` in its plainest form, if it follows from literals and lengths alone.
  Tensor folded(const Tensor& x);
  /// Its elements, with the first values of named constants too. What depends on the data stays a read.
  std::vector<Expr> formulas(const Tensor& x);
  /// The one value of a constant, if it has just one.
  std::optional<double> only_value(const Tensor& x);

  bool is_from_data(const Tensor& x) { return source_of(x.node()) == Source::Data; }

  Expr formula(const Dim& dim);
  /// Decides what the lengths' ranges decide. An integer result that fits is an i32.
  Expr simplified(const Expr& formula);
  bool depends_on_data(const Expr& formula) const;
  /// The formula as the body of a tensor has it.
  Expr for_body(const Expr& formula) const;
  /// The axis of that length. A constant may be 0 or negative.
  Dim dim(const Expr& formula);
  Tensor tensor(const Shape& shape, DType type, const std::vector<Expr>& formulas) const;

  /// A length as a number times run-time factors.
  struct Product {
    std::int64_t number = 1;
    std::vector<Expr> factors;

    void multiply(const Expr& formula);
    std::optional<Product> over(const Product& divisor) const;
    Expr formula() const;
    bool operator==(const Product& other) const;
  };

private:
  /// What a node follows from, in rising order of doubt.
  enum class Source : std::uint8_t { Literals, NamedConstants, Data };

  Source source_of(const ir::NodePtr& node);
  Expr element(const ir::NodePtr& node, const Indices& at, int depth);
  Expr reduced(const ir::NodePtr& node, const Indices& at, int depth);
  Expr evaluated(const Expr& e, int depth);
  std::vector<Expr> elements(const Tensor& x);
  std::int64_t largest(const Expr& formula) const;

  bool is_batch_fixed_ = false;
  std::map<ir::NodePtr, ir::NodePtr> stand_ins_; ///< by the count of the batch, or of another axis that has no range
  std::unordered_map<ir::NodePtr, Source> sources_;
  ir::ExprMap<std::pair<Expr, Dim>> dims_; ///< by formula, so that a length comes back as the same axis
  std::int64_t work_left_ = 0;
};

} // namespace halograd::operators
