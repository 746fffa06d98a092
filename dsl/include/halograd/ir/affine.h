#pragma once

// Reasoning about index arithmetic.

#include "halograd/ir/expr_node.h"

namespace halograd::ir {

/// constant + sum of coefficient * term. A term is an index, or an i32 expression that is not linear.
struct Affine {
  struct Term {
    Expr expr;
    std::int64_t coefficient;
  };

  Affine() = default;
  explicit Affine(const Expr& e);

  void add(const Affine& other, std::int64_t factor);
  std::int64_t coefficient(const Expr& term) const;
  Range range() const;
  /// The sum as an i32 expression, in a canonical order.
  Expr expr() const;

  std::vector<Term> terms;
  std::int64_t constant = 0;

private:
  void add_term(const Expr& e, std::int64_t coefficient);
  void add_expr(const Expr& e, std::int64_t factor);
  void join_digits();
};

/// Brings index arithmetic to a canonical form, and decides divisions, remainders and comparisons from the
/// ranges of indices. Floating-point arithmetic stays as written.
std::vector<Expr> normalize(const std::vector<Expr>& roots);
Expr normalize(const Expr& e);

/// Whether `index` is below the run-time length of `dim`, whatever the counts turn out to be.
bool always_below(const Expr& index, const Dim& dim);
/// The normalized condition that `index` is a live position of `dim`.
Expr in_range(const Expr& index, const Dim& dim);

/// Splits axes into an outer and an inner one until no division or remainder in `expressions` can be removed
/// that way. Both arguments are rewritten. A split axis is replaced by its two parts, outer first.
void split_axes(std::vector<Indices*> axes, std::vector<Expr>& expressions);

} // namespace halograd::ir
