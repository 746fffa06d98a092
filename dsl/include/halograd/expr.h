#pragma once

#include <concepts>
#include <memory>
#include <vector>

#include "halograd/ir/op.h"
#include "halograd/types.h"

namespace halograd {

namespace ir {
struct ExprNode;
}

/// One element's value, as a formula of indices. Expressions are immutable, and equal formulas share one
/// node. A C++ number converts to a literal, which takes the type of whatever it is combined with.
class Expr {
public:
  Expr() = default;
  Expr(double value);
  template <std::integral T>
  Expr(T value) : Expr(integer_literal(static_cast<std::int64_t>(value), std::same_as<T, bool>)) {}
  /// The axis's run-time length.
  Expr(const Dim& dim);
  explicit Expr(std::shared_ptr<const ir::ExprNode> node) : node_(std::move(node)) {}

  DType type() const;
  bool defined() const { return node_ != nullptr; }
  bool is_literal() const { return literal_; }
  const ir::ExprNode* get() const { return node_.get(); }
  const ir::ExprNode* operator->() const { return node_.get(); }

private:
  static Expr integer_literal(std::int64_t value, bool is_bool);

  std::shared_ptr<const ir::ExprNode> node_;
  bool literal_ = false;
};

using Index = Expr;
using Indices = std::vector<Expr>;

/// Applies an elementwise operation, promoting its arguments to a common type.
Expr apply(ir::Op op, std::vector<Expr> args);

/// From f32 to an integer: towards zero and saturating, with NaN giving the type's lowest value.
Expr cast(const Expr& x, DType type);
/// The same 32 bits as another type. It has no derivative.
Expr bit_cast(const Expr& x, DType type);

} // namespace halograd
