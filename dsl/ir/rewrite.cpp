// Walking and rebuilding expressions.

#include "dsl/ir/support.h"

namespace halograd::ir {

std::vector<Expr> postorder(const std::vector<Expr>& roots) {
  return children_first(roots, [](const Expr& e) -> const std::vector<Expr>& { return e->args; });
}

std::vector<Expr> rewrite(const std::vector<Expr>& roots, const Rewrite& rule) {
  ExprMap<Expr> done;
  const auto rewritten = [&](const std::vector<Expr>& list) {
    std::vector<Expr> result;
    result.reserve(list.size());
    for (const Expr& e : list) result.push_back(done.at(e.get()));
    return result;
  };
  for (const Expr& e : postorder(roots)) done.emplace(e.get(), rule(e, rewritten(e->args)));
  return rewritten(roots);
}

std::vector<Expr> substitute(const std::vector<Expr>& roots, const std::vector<Expr>& from,
                             const std::vector<Expr>& to) {
  return rewrite(roots, [&](const Expr& old, std::vector<Expr> args) {
    const int found = position_of(from, old);
    return found < std::ssize(from) ? to.at(found) : with_args(old, std::move(args));
  });
}

Expr substitute(const Expr& e, const std::vector<Expr>& from, const std::vector<Expr>& to) {
  return substitute(std::vector{e}, from, to).front();
}

Indices indices_in(const std::vector<Expr>& roots) {
  Indices indices = postorder(roots);
  std::erase_if(indices, [](const Expr& e) { return e->op != Op::Index; });
  std::ranges::stable_sort(indices, {}, [](const Expr& index) { return index->value.integer; });
  return indices;
}

bool contains(const std::vector<Expr>& list, const Expr& e) { return position_of(list, e) < std::ssize(list); }

Shape domain_of(const Indices& indices) {
  Shape shape;
  for (const Expr& index : indices) shape.push_back(index->dim);
  return shape;
}

std::vector<Expr> conjuncts(const Expr& condition) {
  const auto is_and = [](const Expr& e) { return e->op == Op::And; };
  std::vector<Expr> terms =
      children_first(std::vector{condition}, [&](const Expr& e) { return is_and(e) ? e->args : std::vector<Expr>(); });
  std::erase_if(terms, is_and);
  return terms;
}

} // namespace halograd::ir
