#pragma once

// The one definition of a sum of products, for the graph's formulas and for kernels.

#include "halograd/ir/expr_node.h"

namespace halograd::backend {

/// The two factors if a reduction sums a product, and otherwise none. `term` is an `ir::ExprNode` or a `Kernel::Value`.
template <class Term> auto summed_factors(ir::Reducer reducer, const Term& term) {
  return reducer == ir::Reducer::Sum && ir::is_product(term.op) ? term.args : decltype(term.args)();
}

/// A reduction's body, read as `select(guard, term, 0)` if it is a sum of that form.
struct ReducedTerm {
  ReducedTerm(ir::Reducer reducer, const Expr& body) : term(body) {
    if (reducer == ir::Reducer::Sum && body->op == ir::Op::Select && ir::is_const(body->args[2], 0)) {
      guard = body->args[0];
      term = body->args[1];
    }
    factors = summed_factors(reducer, *term.get());
  }

  Expr guard; ///< undefined if every point takes part
  Expr term;
  std::vector<Expr> factors;
};

} // namespace halograd::backend
