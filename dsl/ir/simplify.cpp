#include <set>

#include "dsl/ir/support.h"

namespace halograd::ir {
namespace {

/// A map that costs no more to repeat than to read: a constant, or a rearrangement of one other tensor.
bool is_view(const Node& node) {
  if (!node.is_map()) return false;
  const Expr& body = node.body;
  if (body->op == Op::Const || body->op == Op::Index) return true;
  return body->op == Op::Read && std::ranges::none_of(body->args, [](const Expr& index) { return index->has_read; });
}

/// The tensor that `node` copies element for element, if it does.
NodePtr copied(const Node& node) {
  if (!node.is_map() || node.body->op != Op::Read || node.body->tensor->shape != node.shape) return nullptr;
  const Indices identity = normalize(bound_indices(node.shape));
  const bool in_place = std::equal(identity.begin(), identity.end(), node.body->args.begin(), same);
  return in_place ? node.body->tensor : nullptr;
}

class Simplifier {
public:
  NodePtr simplified(Node node) {
    const std::vector<Expr> expressions = normalize(look_through_views(node.expressions()));
    set_expressions(node, node.domain.empty() ? expressions : hoist_scalars(expressions));
    if (node.reducer == Reducer::Sum && is_const(node.body, 0))
      node = node.base ? *make_copy(node.base) : compute_node(bound_indices(node.shape), node.body);
    if (node.kind == Node::Kind::Compute && node.reducer != Reducer::None) node = without_unit_reductions(node);
    if (node.kind == Node::Kind::Carry) return make_node(std::move(node)); // equal starts do not make equal carries
    const NodePtr original = copied(node);
    return original ? original : unique(std::move(node));
  }

private:
  static std::vector<Expr> look_through_views(const std::vector<Expr>& expressions) {
    return rewrite(expressions, [](const Expr& old, std::vector<Expr> args) {
      if (old->op == Op::StopGradient) return args[0];
      if (old->op == Op::Read && is_view(*old->tensor)) return inline_at(*old->tensor, args);
      return with_args(old, std::move(args));
    });
  }

  /// Arithmetic that no index takes part in is done once, not for every element.
  std::vector<Expr> hoist_scalars(const std::vector<Expr>& expressions) {
    const auto hoisted = [&](const Expr& e) {
      const bool worth_it = is_float(e->type) && !e->has_index && e->has_read && e->op != Op::Read;
      return worth_it ? make_read(unique(compute_node({}, e)), {}) : e;
    };
    std::vector<Expr> result = rewrite(expressions, [&](const Expr& old, std::vector<Expr> args) {
      if (old->has_index) std::ranges::transform(args, args.begin(), hoisted);
      return with_args(old, std::move(args));
    });
    std::ranges::transform(result, result.begin(), hoisted);
    return result;
  }

  static Node without_unit_reductions(const Node& node) {
    const Indices all = bound_indices(node.domain);
    Indices reduced = part(all, std::ssize(node.shape));
    std::erase_if(reduced, [](const Expr& index) { return is_unit(index->dim); });
    return compute_node(first(all, std::ssize(node.shape)), node.body, node.reducer, reduced);
  }

  /// Equal formulas are one Expr, so equal computations meet under their body's address.
  NodePtr unique(Node node) {
    std::vector<NodePtr>& candidates = by_body_[node.body.get()];
    for (const NodePtr& other : candidates) {
      if (other->kind == node.kind && other->reducer == node.reducer && other->shape == node.shape &&
          other->domain == node.domain && other->base == node.base &&
          std::ranges::equal(node.targets, other->targets, same)) {
        return other;
      }
    }
    return candidates.emplace_back(make_node(std::move(node)));
  }

  ExprMap<std::vector<NodePtr>> by_body_;
};

} // namespace

EntryPoint simplify(const EntryPoint& entry) {
  Simplifier simplifier;
  EntryPoint result = rebuilt(entry, [&](const NodePtr& old, const NewNodeOf& current) {
    return simplifier.simplified(with_operands(*old, current));
  });
  std::erase_if(result.updates,
                [](const EntryPoint::Update& update) { return update.value->variable == update.variable; });
  std::set<std::vector<NodePtr>> seen;
  std::erase_if(result.checks, [&](const Check& check) { return !seen.insert(nodes_of(check)).second; });
  return result;
}

} // namespace halograd::ir
