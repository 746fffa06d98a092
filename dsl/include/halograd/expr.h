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

/// The value of one element, as a formula of indices. The bodies of `compute`, `sum`, `max` and `min` return one.
/// Expressions are immutable, and equal formulas share one node.
class Expr {
public:
  /// A C++ number converts to a literal, which takes the type of what it is combined with if it fits there.
  Expr() = default;
  Expr(double value);
  template <std::integral T>
  Expr(T value) : Expr(integer_literal(static_cast<std::int64_t>(value), std::same_as<T, bool>)) {}
  /// The axis's run-time length.
  Expr(const Dim& dim);
  /// Internal: wraps a node of the IR.
  explicit Expr(std::shared_ptr<const ir::ExprNode> node) : node_(std::move(node)) {}

  /// The element's type, whether the expression has a value at all, and whether it came from a C++ number.
  DType type() const;
  bool defined() const { return node_ != nullptr; }
  bool is_literal() const { return literal_; }
  /// Internal: the node of the IR.
  const ir::ExprNode* get() const { return node_.get(); }
  const ir::ExprNode* operator->() const { return node_.get(); }

private:
  static Expr integer_literal(std::int64_t value, bool is_bool);

  std::shared_ptr<const ir::ExprNode> node_;
  bool literal_ = false;
};

/// A position on one axis, which is an integer expression, and a position on every axis of a tensor.
using Index = Expr;
using Indices = std::vector<Expr>;

/// Internal: applies an elementwise operation, promoting its arguments to a common type.
Expr apply(ir::Op op, std::vector<Expr> args);

/// Converts one element. From a float to an integer it rounds towards zero and saturates, and NaN gives the type's
/// lowest value. To a narrower float it rounds to the nearest, and ties to even.
Expr cast(const Expr& x, DType type);
/// The same 8, 32 or 64 bits as another type. It has no derivative.
Expr bit_cast(const Expr& x, DType type);

} // namespace halograd
