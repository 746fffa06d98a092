#include "backends/kernel/contraction.h"
#include "backends/plan/blocks/family.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodePtr;
using ir::Op;

/// Finds the axes to split, and for each the length of its inner part.
class Splits {
public:
  explicit Splits(const ir::EntryPoint& entry) {
    const ir::LoopNest nest(entry);
    const ir::NodeMap<int> in_loops = nest.outermost_loops();
    ir::NodeSet followed; // wide tensors, and what is computed for each of their rows
    for (const NodePtr& node : nest.order) {
      if (node->kind != Node::Kind::Compute || in_loops.contains(node.get())) continue;
      if (is_wide_product(*node)) followed.insert(node.get());
      for (const Expr& e : ir::postorder({node->body})) {
        if (!followed.contains(e->tensor.get())) continue;
        note(*node, e);
        const bool is_product = !ReducedTerm(node->reducer, node->body).factors.empty();
        if (element_count(node->domain) == element_count(e->tensor->shape) &&
            (!is_product || node->shape.size() < e->args.size()))
          followed.insert(node.get());
      }
    }
    for (const auto& [axis, inner] : wanted_) inners_.emplace(root(axis), inner);
  }

  bool empty() const { return inners_.empty(); }

  /// 0 if the axis stays whole.
  std::int64_t inner_of(const Node& node, int axis) {
    const auto found = inners_.find(root({&node, axis}));
    return found != inners_.end() ? found->second : 0;
  }

private:
  using Axis = std::pair<const Node*, int>;

  Axis root(Axis axis) const {
    while (parents_.contains(axis)) axis = parents_.at(axis);
    return axis;
  }

  void want(const Axis& axis, std::int64_t inner) {
    const Dim& dim = axis.first->domain[axis.second];
    if (inner > 1 && inner < dim.capacity() && dim.divisible_by(inner)) wanted_.emplace_back(axis, inner);
  }

  void note(const Node& reader, const Expr& read) {
    const auto own = [&](const Expr& index) { return Axis(&reader, static_cast<int>(index->value.integer)); };
    for (int i = 0; i < std::ssize(read->args); ++i) {
      const Expr& index = read->args[i];
      const Axis other(read->tensor.get(), i);
      if (index->op == Op::Index && index->dim == read->tensor->shape[i]) {
        if (root(own(index)) != root(other)) parents_.emplace(root(own(index)), root(other));
      } else if (index->op == Op::Div && index->args[0]->op == Op::Index) {
        want(own(index->args[0]), ir::as_integer(index->args[1]).value_or(0));
      } else if (index.type() == i32 && i + 1 < std::ssize(read->args)) { // the last axis is never cut
        std::vector<ir::Affine::Term> terms = ir::Affine(index).terms;
        std::ranges::sort(terms, {}, &ir::Affine::Term::coefficient);
        const auto is_index = [](const ir::Affine::Term& term) { return term.expr->op == Op::Index; };
        if (terms.size() >= 2 && std::ranges::all_of(terms, is_index) && terms[0].coefficient == 1 &&
            terms[0].expr->dim == Dim(terms[1].coefficient))
          want(other, terms[1].coefficient);
      }
    }
  }

  std::map<Axis, Axis> parents_; ///< axes that index each other are split together
  std::vector<std::pair<Axis, std::int64_t>> wanted_;
  std::map<Axis, std::int64_t> inners_;
};

ir::EntryPoint split(const ir::EntryPoint& entry, Splits& splits) {
  ir::NodeSet views; // of split nodes in their old shapes, which only roots keep
  std::vector<NodePtr> kept_alive;
  return ir::rebuilt(entry, [&](const NodePtr& old, const ir::NewNodeOf& current) {
    Node node = ir::with_operands(*old, current);
    const auto through_views = [&](const std::vector<Expr>& expressions) {
      return ir::normalize(ir::rewrite(expressions, [&](const Expr& e, std::vector<Expr> args) {
        return views.contains(e->tensor.get()) ? ir::inline_at(*e->tensor, args) : ir::with_args(e, std::move(args));
      }));
    };
    const Indices whole = ir::bound_indices(node.domain);
    Indices at;
    Indices axes;
    Indices reduced;
    Indices in_split;
    for (int i = 0; i < std::ssize(whole); ++i) {
      const std::int64_t inner = splits.inner_of(*old, i);
      const Dim& dim = node.domain[i];
      const Indices parts = ir::open_indices(inner > 0 ? Shape{dim.over(inner), inner} : Shape{dim});
      at.push_back(inner > 0 ? parts[0] * inner + parts[1] : parts[0]);
      std::ranges::copy(parts, std::back_inserter(i < std::ssize(node.shape) ? axes : reduced));
      if (i < std::ssize(node.shape))
        in_split = joined(in_split, inner > 0 ? Indices{whole[i] / inner, whole[i] % inner} : Indices{whole[i]});
    }
    if (axes.size() + reduced.size() == whole.size()) {
      ir::set_expressions(node, through_views(node.expressions()));
      return ir::make_node(std::move(node));
    }
    NodePtr made =
        ir::make_node(ir::compute_node(axes, through_views({ir::inline_at(node, at)})[0], node.reducer, reduced));
    if (axes.size() == node.shape.size()) return made;
    NodePtr view = ir::make_node(ir::compute_node(first(whole, std::ssize(node.shape)), ir::make_read(made, in_split)));
    views.insert(kept_alive.emplace_back(view).get());
    return view;
  });
}

} // namespace

ir::EntryPoint unmerge_axes(const ir::EntryPoint& entry) {
  constexpr int most_rounds = 3; // each takes one more axis out of a merged one
  ir::EntryPoint result = entry;
  for (int round = 0; round < most_rounds; ++round) {
    Splits splits(result);
    if (splits.empty()) break;
    result = split(result, splits);
  }
  return result;
}

} // namespace halograd::backend
