#pragma once

// The inside of an Expr, and the tools that passes use on it.

#include <functional>
#include <optional>
#include <unordered_map>

#include "halograd/expr.h"

namespace halograd::ir {

struct ExprNode {
  Op op = Op::Const;
  DType type = f32;
  std::vector<Expr> args;
  /// A constant's value, or in `integer` an index's number. Inside a Node the number is the position in its
  /// domain. An index that no Node has bound yet is open, and has a number from `first_open_index` up.
  Scalar value;
  Dim dim = 1;    ///< what an index ranges over
  NodePtr tensor; ///< what a read reads

  // Derived from the above.
  Range range;        ///< of an integer or bool value
  bool wraps = false; ///< integer arithmetic that may overflow
  bool has_index = false;
  bool has_read = false;
};

inline constexpr std::int64_t first_open_index = 1 << 20;

Expr make_const(DType type, Scalar value);
Expr make_number(DType type, std::int64_t value);
Expr make_index(std::int64_t number, const Dim& dim);
/// Indices 0, 1, ... over `domain`.
Indices bound_indices(const Shape& domain);
Expr open_index(const Dim& dim);
Indices open_indices(const Shape& domain);
Expr make_read(NodePtr tensor, Indices at);
/// Checks the types, which must already agree, and folds constants and identities such as `x * 1`.
Expr make_op(Op op, DType result, std::vector<Expr> args);
/// `e` with other arguments.
Expr with_args(const Expr& e, std::vector<Expr> args);

inline bool same(const Expr& a, const Expr& b) { return a.get() == b.get(); }
bool is_const(const Expr& e, double value);
std::optional<std::int64_t> as_integer(const Expr& e);

/// Keyed by address, so the expressions have to outlive it.
template <class T> using ExprMap = std::unordered_map<const ExprNode*, T>;

/// Each distinct subexpression once, arguments first.
std::vector<Expr> postorder(const std::vector<Expr>& roots);
/// Rebuilds bottom-up. `rule` gets a subexpression and its rewritten arguments.
using Rewrite = std::function<Expr(const Expr& old, std::vector<Expr> args)>;
std::vector<Expr> rewrite(const std::vector<Expr>& roots, const Rewrite& rule);
/// Replaces each of `from` with the matching one of `to`, all at once.
std::vector<Expr> substitute(const std::vector<Expr>& roots, const std::vector<Expr>& from,
                             const std::vector<Expr>& to);
Expr substitute(const Expr& e, const std::vector<Expr>& from, const std::vector<Expr>& to);
/// The indices that occur in `roots`, by number.
Indices indices_in(const std::vector<Expr>& roots);
bool contains(const std::vector<Expr>& list, const Expr& e);
inline bool uses(const Expr& e, const Expr& index) { return contains(indices_in({e}), index); }
Shape domain_of(const Indices& indices);
/// The operands of nested `&&`.
std::vector<Expr> conjuncts(const Expr& condition);

} // namespace halograd::ir
