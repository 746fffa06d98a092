
#include "backends/plan/passes.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodePtr;

/// Bounds a formula's size, which keeps compile time linear in the length of a sequence of operators.
constexpr std::int64_t largest_formula = 160;
/// In vector instructions. Computing this much again is faster than storing a tensor and reading it back.
constexpr std::int64_t cheap_formula = 6;

class Inliner {
public:
  Inliner(const ir::EntryPoint& entry, bool repeats_masks) : repeats_masks_(repeats_masks) {
    for (const NodePtr& root : entry.roots()) {
      uses_[root.get()] += 2;
      must_store_.insert(root.get());
    }
    for (const NodePtr& node : ir::topological_order(entry.roots())) {
      for (const Dim& dim : node->domain) uses_[dim.count().get()] += 2;
      must_store_.insert(node->base.get());
      for (const Expr& e : ir::postorder(node->expressions())) {
        ++uses_[e->tensor.get()];
        if (e->tensor && is_repeated(*e->tensor, *node)) must_store_.insert(e->tensor.get());
      }
    }
  }

  NodePtr rebuild(const NodePtr& old, const ir::NewNodeOf& current) {
    NodePtr result = with_operands_inlined(ir::with_operands(*old, current));
    if (uses_[old.get()] == 1 || is_free(*result) || (!must_store_.contains(old.get()) && is_worth_repeating(*result)))
      movable_.insert(result.get());
    return result;
  }

private:
  NodePtr with_operands_inlined(Node node) {
    std::int64_t size = std::ssize(ir::postorder(node.expressions()));
    const std::vector<Expr> expressions =
        ir::normalize(ir::rewrite(node.expressions(), [&](const Expr& e, std::vector<Expr> args) {
          // Scalars are computed once and together, whoever reads them.
          if (!movable_.contains(e->tensor.get()) || e->tensor->shape.empty()) return ir::with_args(e, std::move(args));
          const Node& operand = *e->tensor;
          if (is_free(operand) || (operand.is_map() && !is_repeated(operand, node))) {
            const std::int64_t added = std::ssize(ir::postorder({operand.body}));
            if (size + added <= largest_formula) {
              size += added;
              return ir::inline_at(operand, args);
            }
          }
          return ir::with_args(e, std::move(args));
        }));
    ir::set_expressions(node, expressions);
    for (const Expr& e : ir::postorder({node.body})) {
      if (node.is_map() && movable_.contains(e->tensor.get())) adopt_reduction(node, e);
    }
    return ir::make_node(std::move(node));
  }

  bool is_free(const Node& node) const {
    return repeats_masks_ && node.is_map() && !node.body->has_read && cost_of({node.body}) <= cheap_formula;
  }

  /// Whether the node is a cheap map of one equally large tensor, which has other readers, and of some smaller ones.
  bool is_worth_repeating(const Node& node) const {
    if (!node.is_map() || cost_of({node.body}) > cheap_formula) return false;
    std::vector<Expr> reads = ir::postorder({node.body});
    std::erase_if(reads, [&](const Expr& e) { return !e->tensor || is_repeated(*e->tensor, node); });
    if (reads.size() != 1) return false;
    // Inlining would give a variable more readers, and its update in place would have to wait for them all.
    const Node& source = *reads[0]->tensor;
    return !source.is_leaf() && !movable_.contains(&source) && source.shape == node.shape;
  }

  /// Replaces `read` in `node` with the same reduction, taken over the node's own axes.
  void adopt_reduction(Node& node, const Expr& read) {
    const Node& operand = *read->tensor;
    const Indices axes = ir::bound_indices(node.shape);
    if (operand.kind != Node::Kind::Compute || operand.is_map() ||
        element_count(node.shape) > element_count(operand.shape))
      return;
    const auto is_plain = [](const Expr& index, const Dim& dim) {
      return !index->has_read && ir::always_in_range(index, dim);
    };
    if (!std::equal(read->args.begin(), read->args.end(), operand.shape.begin(), is_plain)) return;
    const Indices used = ir::indices_in(read->args);
    if (std::ranges::any_of(axes, [&](const Expr& a) { return a->dim.capacity() > 1 && !ir::contains(used, a); }))
      return;
    if (!divisions_vanish(axes, read->args)) return;

    const Indices reduced = ir::open_indices(part(operand.domain, std::ssize(read->args)));
    const Expr term = ir::normalize(ir::inline_at(operand, joined(read->args, reduced)));
    const NodePtr adopted = ir::make_node(ir::compute_node(axes, term, operand.reducer, reduced));
    movable_.insert(adopted.get());
    kept_alive_.push_back(adopted);
    node.body = ir::substitute(node.body, {read}, {ir::make_read(adopted, ir::normalize(axes))});
  }

  static bool divisions_vanish(Indices axes, std::vector<Expr> indices) {
    ir::split_axes({&axes}, indices);
    return std::ranges::all_of(indices, [](const Expr& index) {
      const ir::Affine form(index);
      return std::ranges::all_of(form.terms, [](const auto& term) { return term.expr->op == ir::Op::Index; });
    });
  }

  bool repeats_masks_;
  ir::NodeMap<int> uses_;
  std::unordered_set<const Node*> must_store_;
  std::unordered_set<const Node*> movable_; ///< of the rebuilt nodes
  std::vector<NodePtr> kept_alive_;         ///< so that no address in `movable_` is used again
};

} // namespace

bool is_repeated(const Node& operand, const Node& reader) {
  return static_cast<double>(element_count(reader.domain)) > 1.5 * static_cast<double>(element_count(operand.shape));
}

ir::EntryPoint inline_maps(const ir::EntryPoint& entry, bool repeats_masks) {
  ir::EntryPoint result = entry;
  std::unordered_set<NodePtr> claimed;

  const auto claim = [&](NodePtr& value) {
    if (value->is_leaf() || value->is_exchange() || value->kind == Node::Kind::Carry || !claimed.insert(value).second)
      value = ir::make_copy(value);
  };
  for (auto& update : result.updates) {
    // No single store of a scatter-add has an element's final value, so its stores cannot be checked for NaN.
    if (update.stays_finite && update.value->kind == Node::Kind::Scatter && !update.value->is_assigning_scatter())
      update.value = ir::make_copy(update.value);
    claim(update.value);
  }
  for (auto& output : result.outputs) claim(output.value);
  // A link's `next` is stored in its carry's memory, so it must be a node that a kernel stores whole.
  for (auto& [carry, next] : result.links) {
    if (next->kind != Node::Kind::Compute) next = ir::make_copy(next);
    claim(next);
  }
  Inliner inliner(result, repeats_masks);
  return ir::rebuilt(result, std::bind_front(&Inliner::rebuild, &inliner));
}

std::int64_t cost_of(const std::vector<Expr>& expressions) {
  std::int64_t cost = 0;
  for (const Expr& e : ir::postorder(expressions)) cost += ir::info(e->op).cost;
  return cost;
}

} // namespace halograd::backend
