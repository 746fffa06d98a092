#include "halograd/ir/node.h"

#include <array>
#include <atomic>
#include <utility>

#include "dsl/ir/support.h"

namespace halograd::ir {
namespace {

constexpr std::array<std::string_view, 6> role_names = {"parameter", "state",    "progress",
                                                        "scalar",    "constant", "literal"};

/// Sets the node's domain and expressions, numbering `indices` from 0.
void bind_indices(Node& node, const Indices& indices, const std::vector<Expr>& expressions) {
  for (const Expr& index : indices_in(expressions)) {
    if (!contains(indices, index)) fail("an Index is used outside the compute or reduction that it belongs to");
  }
  node.domain = domain_of(indices);
  set_expressions(node, substitute(expressions, indices, bound_indices(node.domain)));
  node.type = node.body.type();
  node.name = OperatorScope::current();
}

} // namespace

std::string_view to_string(Variable::Role role) { return role_names.at(static_cast<std::size_t>(role)); }

Variable::Role parse_role(std::string_view name) { return parse_enum<Variable::Role>(role_names, name, "role"); }

std::vector<Expr> Node::expressions() const { return is_leaf() ? std::vector<Expr>() : joined({body}, targets); }

NodePtr make_node(Node node) {
  static std::atomic<std::int64_t> made{0};
  node.serial = ++made;
  return std::make_shared<const Node>(std::move(node));
}

NodePtr make_input(std::string name, DType type, Shape shape) {
  return make_node({.kind = Node::Kind::Input, .type = type, .shape = std::move(shape), .name = std::move(name)});
}

NodePtr make_batch_count() { return make_node({.kind = Node::Kind::BatchCount, .type = i32}); }

NodePtr make_variable_read(VariablePtr variable, std::int64_t time) {
  Node node{.kind = Node::Kind::Variable, .type = variable->type, .shape = variable->shape, .time = time};
  node.variable = std::move(variable);
  return make_node(std::move(node));
}

Node compute_node(const Indices& axes, const Expr& body, Reducer reducer, const Indices& reduced) {
  Node node{.shape = domain_of(axes), .reducer = reduced.empty() ? Reducer::None : reducer};
  bind_indices(node, joined(axes, reduced), {body});
  return node;
}

Node scatter_node(Shape shape, const Indices& domain, const Indices& targets, const Expr& body, NodePtr base) {
  Node node{.kind = Node::Kind::Scatter, .shape = std::move(shape), .reducer = Reducer::Sum, .base = std::move(base)};
  bind_indices(node, domain, joined({body}, targets));
  return node;
}

Node assigning_scatter_node(const NodePtr& base, const Indices& domain, const Indices& targets, const Expr& body) {
  Node node = scatter_node(base->shape, domain, targets, body, base);
  node.reducer = Reducer::None;
  return node;
}

Node unique_node(const Expr& position, const Expr& key, const Expr& takes_part) {
  Node node{.kind = Node::Kind::Unique, .shape = {UniqueParts(position->dim.capacity()).size}};
  bind_indices(node, {position}, {key, takes_part});
  return node;
}

NodePtr make_copy(const NodePtr& node) {
  const Indices at = bound_indices(node->shape);
  return make_node(compute_node(at, make_read(node, at)));
}

Expr inline_at(const Node& node, const Indices& at) {
  Indices narrow;
  for (const Expr& index : at) narrow.push_back(cast(index, i32));
  return substitute(node.body, bound_indices(node.domain), narrow);
}

std::vector<NodePtr> operands(const Node& node) {
  std::vector<NodePtr> found;
  std::unordered_set<const Node*> seen;
  const auto add = [&](const NodePtr& operand) {
    if (operand && seen.insert(operand.get()).second) found.push_back(operand);
  };
  for (const Dim& dim : node.shape) add(dim.count());
  for (const Dim& dim : node.domain) add(dim.count());
  for (const Expr& e : postorder(node.expressions())) add(e->tensor);
  add(node.base);
  for (const auto& [carry, next] : node.links) {
    add(carry);
    add(next);
  }
  return found;
}

std::vector<NodePtr> nodes_of(const Check& check) {
  if (!check.position) return {check.value};
  return {check.position, check.value, check.limit};
}

Check with_nodes(Check check, const std::function<NodePtr(const NodePtr&)>& replacement) {
  for (NodePtr* part : {&check.position, &check.value, &check.limit}) {
    if (*part) *part = replacement(*part);
  }
  return check;
}

std::vector<NodePtr> topological_order(const std::vector<NodePtr>& roots) {
  return children_first(roots, [](const NodePtr& node) { return operands(*node); });
}

std::vector<NodePtr> all_children(const Node& node) {
  std::vector<NodePtr> children = operands(node);
  for (const Check& check : node.checks) children = joined(std::move(children), nodes_of(check));
  if (const auto& custom = node.custom_gradient)
    children = joined(joined(children, {custom->cotangent}), joined(custom->inputs, custom->gradients));
  return children;
}

std::vector<NodePtr> everything_under(std::vector<NodePtr> roots, const std::function<bool(const NodePtr&)>& done) {
  std::erase_if(roots, done);
  return children_first(roots, [&](const NodePtr& node) {
    std::vector<NodePtr> children = all_children(*node);
    std::erase_if(children, done);
    return children;
  });
}

NodeSet downstream_of(NodeSet sources, const std::vector<NodePtr>& order,
                      std::vector<NodePtr> (*children)(const Node&)) {
  const auto is_found = [&](const NodePtr& node) { return sources.contains(node.get()); };
  for (bool again = true; std::exchange(again, false);) {
    for (const NodePtr& node : order) {
      if (!is_found(node) && std::ranges::any_of(children(*node), is_found)) sources.insert(node.get());
      for (const auto& [carry, next] : node->links) again |= is_found(next) && sources.insert(carry.get()).second;
    }
  }
  return sources;
}

Node with_operands(const Node& node, const std::function<NodePtr(const NodePtr&)>& replacement) {
  Node result = node;
  result.checks.clear();
  result.custom_gradient.reset();
  for (Shape* shape : {&result.shape, &result.domain}) {
    for (Dim& dim : *shape) {
      if (dim.is_counted()) dim = Dim::with_count(replacement(dim.count()), dim.capacity(), dim.scale());
    }
  }
  if (node.is_leaf()) return result;
  if (node.base) result.base = replacement(node.base);
  for (Link& link : result.links) link = {replacement(link.carry), replacement(link.next)};
  const std::vector<Expr> rewritten = rewrite(node.expressions(), [&](const Expr& old, std::vector<Expr> args) {
    if (old->op == Op::Index) return make_index(old->value.integer, result.domain.at(old->value.integer));
    if (old->op == Op::Read) return make_read(replacement(old->tensor), std::move(args));
    return with_args(old, std::move(args));
  });
  set_expressions(result, rewritten);
  return result;
}

std::vector<NodePtr> with_replaced(std::vector<NodePtr> roots,
                                   const std::function<NodePtr(const NodePtr&)>& replacement,
                                   const std::vector<NodePtr>& kept, const std::function<NodePtr(Node)>& finish) {
  NodeMap<NodePtr> changed;
  const auto current = [&](const NodePtr& node) {
    return changed.contains(node.get()) ? changed.at(node.get()) : node;
  };
  const auto is_kept = [&](const NodePtr& node) { return std::ranges::count(kept, node) > 0; };
  const std::vector<NodePtr> order = everything_under(roots, is_kept);
  NodeSet replaced;
  for (const NodePtr& node : order) {
    if (NodePtr other = replacement(node)) changed[*replaced.insert(node.get()).first] = std::move(other);
  }
  const NodeSet affected = downstream_of(replaced, order, operands);
  for (const NodePtr& node : order) {
    if (replaced.contains(node.get()) || !affected.contains(node.get())) continue;
    Node rebuilt = with_operands(*node, current);
    for (const Check& check : node->checks) rebuilt.checks.push_back(with_nodes(check, current));
    if (auto inner = node->custom_gradient) {
      for (auto* list : {&inner->inputs, &inner->gradients}) std::ranges::transform(*list, list->begin(), current);
      rebuilt.custom_gradient = std::move(inner);
    }
    changed[node.get()] = finish(std::move(rebuilt));
  }
  std::ranges::transform(roots, roots.begin(), current);
  return roots;
}

Expr in_mode(const Expr& e, bool training) {
  return rewrite_one(e, [&](const Expr& old, std::vector<Expr> args) {
    if (!old->tensor || old->tensor->kind != Node::Kind::Training) return with_args(old, std::move(args));
    const VariablePtr& parameter = old->tensor->variable;
    return make_number(boolean, training && !(parameter && parameter->frozen) ? 1 : 0);
  });
}

} // namespace halograd::ir
