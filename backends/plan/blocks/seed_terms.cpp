#include "backends/plan/blocks/family.h"
#include "dsl/ir/support.h"

namespace halograd::backend {

const Indices& SeedTerms::position_in(const ir::Node& node) {
  const auto [known, is_new] = positions_.try_emplace(&node, ir::open_indices(node.domain));
  for (std::size_t axis = 0; is_new && axis < indices_.size(); ++axis) {
    if (const int position = family_.axes.at(&node)[axis]; position >= 0) known->second[position] = indices_[axis];
  }
  return known->second;
}

Expr SeedTerms::of(const ir::Node& node) {
  return kept_.emplace_back(ir::normalize(written_out(ir::inline_at(node, position_in(node)))));
}

Expr SeedTerms::written_out(const Expr& formula) {
  return ir::rewrite_one(formula, [&](const Expr& e, std::vector<Expr> args) {
    if (!family_.wide.contains(e->tensor.get()) || !e->tensor->is_map()) return ir::with_args(e, std::move(args));
    const Expr& read = kept_.emplace_back(ir::with_args(e, args));
    if (const auto known = written_.find(read.get()); known != written_.end()) return known->second;
    const ir::ExprNode* key = read.get();
    const Expr result = written_out(ir::inline_at(*e->tensor, args));
    return written_[key] = result;
  });
}

} // namespace halograd::backend
