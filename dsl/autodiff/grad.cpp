#include "halograd/grad.h"

#include "dsl/autodiff/row_gradient.h"
#include "dsl/ir/support.h"
#include "halograd/ops.h"

namespace halograd {
namespace {

using ir::Adjoint;
using ir::Node;
using ir::NodePtr;
using ir::Op;

/// All reads of one variable are one source of gradient, whenever they were made.
const void* identity_of(const Node& node) {
  return node.kind == Node::Kind::Variable ? static_cast<const void*>(node.variable.get()) : &node;
}

std::vector<NodePtr> differentiation_order(const NodePtr& y) {
  return ir::children_first(std::vector{y}, [](const NodePtr& node) {
    return joined(ir::operands(*node), node->custom_gradient ? node->custom_gradient->inputs : std::vector<NodePtr>());
  });
}

/// `formula`, in which each product of a gradient and another value is zero wherever the gradient is.
Expr keeping_zeros(const Expr& formula, const std::unordered_set<const Node*>& gradients) {
  std::unordered_set<const ir::ExprNode*> of_gradient;
  return ir::rewrite_one(formula, [&](const Expr& e, std::vector<Expr> args) {
    const auto is_gradient = [&](const Expr& arg) { return of_gradient.contains(arg.get()); };
    if (gradients.contains(e->tensor.get()) || std::ranges::any_of(e->args, is_gradient)) of_gradient.insert(e.get());
    if (e->type == f32 && e->args.size() == 2 && is_gradient(e->args[0]) != is_gradient(e->args[1])) {
      const int side = is_gradient(e->args[0]) ? 0 : 1;
      if (e->op == Op::Mul) return ir::scaled(args[side], args[1 - side]);
      if (e->op == Op::Div && side == 0) return ir::divided(args[0], args[1]);
    }
    return ir::with_args(e, std::move(args));
  });
}

/// The custom gradients for this cotangent.
std::vector<NodePtr> instantiate(const ir::CustomGradient& custom, const NodePtr& cotangent) {
  std::unordered_set<const Node*> gradients{cotangent.get()};
  const auto finish = [&](Node node) {
    node.body = keeping_zeros(node.body, gradients);
    NodePtr made = ir::make_node(std::move(node));
    gradients.insert(made.get());
    return made;
  };
  // Nothing that the inputs are made of can depend on the cotangent.
  return ir::with_replaced(
      custom.gradients, [&](const NodePtr& node) { return node == custom.cotangent ? cotangent : nullptr; },
      custom.inputs, finish);
}

NodePtr filled(const Shape& shape, double value) {
  return ir::make_node(ir::compute_node(ir::bound_indices(shape), value));
}

class Backward {
public:
  /// Lookups into `tables` are collected separately, and left out of those tables' dense gradients.
  Backward(const NodePtr& y, const std::vector<NodePtr>& xs, const std::vector<Tensor>& tables)
      : order_(differentiation_order(y)) {
    for (const Tensor& table : tables) lookups_.try_emplace(identity_of(*table.node()));
    for (const NodePtr& x : xs) active_.insert(identity_of(*x));
    for (const NodePtr& node : order_) {
      if (!node->is_leaf() && depends_on_active(*node)) active_.insert(node.get());
    }
    add_contribution(*y, filled(y->shape, 1), true);
    for (auto it = order_.rbegin(); it != order_.rend(); ++it) {
      if ((*it)->is_leaf() || !active_.contains(it->get())) continue;
      if (const NodePtr cotangent = gradient(**it)) propagate(*it, cotangent);
    }
  }

  /// The sum of the contributions to `node`'s gradient, or null.
  NodePtr gradient(const Node& node) {
    std::vector<NodePtr>& contributions = contributions_[identity_of(node)];
    if (contributions.size() > 1) {
      const Indices at = ir::bound_indices(node.shape);
      Expr total = 0.0;
      for (const NodePtr& part : contributions) total = total + ir::make_read(part, at);
      contributions = {ir::make_node(ir::compute_node(at, total))};
    }
    return contributions.empty() ? nullptr : contributions.front();
  }

  std::vector<ir::ReadAdjoint> lookups(const Node& node) const {
    const auto found = lookups_.find(identity_of(node));
    return found != lookups_.end() ? found->second : std::vector<ir::ReadAdjoint>();
  }

  /// The forward pass's checks, which must hold even where only the gradient is used.
  std::vector<ir::Check> checks() const {
    std::vector<ir::Check> all;
    for (const NodePtr& node : order_) all.insert(all.end(), node->checks.begin(), node->checks.end());
    return all;
  }

private:
  bool depends_on_active(const Node& node) const {
    if (!node.custom_gradient) return active_parts(ir::postorder({node.body})).contains(node.body.get());
    const std::vector<NodePtr>& inputs = node.custom_gradient->inputs;
    return std::ranges::any_of(inputs, [&](const NodePtr& x) { return active_.contains(identity_of(*x)); });
  }

  std::unordered_set<const ir::ExprNode*> active_parts(const std::vector<Expr>& parts) const {
    std::unordered_set<const ir::ExprNode*> active;
    for (const Expr& e : parts) {
      bool reached = e->op == Op::Read && active_.contains(identity_of(*e->tensor));
      for (std::size_t i = 0; i < e->args.size(); ++i)
        reached = reached || (active.contains(e->args[i].get()) && ir::carries_gradient(e, i));
      if (reached) active.insert(e.get());
    }
    return active;
  }

  /// The gradient at the node's body, at each point of its domain.
  static Adjoint seed(const NodePtr& node, const NodePtr& cotangent, const Indices& domain) {
    if (node->kind == Node::Kind::Scatter) return {true, ir::make_read(cotangent, node->targets)};
    const Indices axes(domain.begin(), domain.begin() + std::ssize(node->shape));
    if (node->reducer == ir::Reducer::None || node->reducer == ir::Reducer::Sum)
      return {true, ir::make_read(cotangent, axes)};
    const Expr wins = node->body == ir::make_read(node, axes);
    const Indices reduced(domain.begin() + std::ssize(axes), domain.end());
    const NodePtr ties = ir::make_node(ir::compute_node(axes, cast(wins, f32), ir::Reducer::Sum, reduced));
    const NodePtr each =
        ir::make_node(ir::compute_node(axes, ir::make_read(cotangent, axes) / ir::make_read(ties, axes)));
    return {wins, ir::make_read(each, axes)};
  }

  /// `contribution` is zero unless `guard` holds. A scalar condition common to all of a node's contributions, such as
  /// the training mode, guards its whole backward pass, so that a branch which is not taken costs nothing.
  void add_contribution(const Node& node, const NodePtr& contribution, const Expr& guard) {
    if (is_unused_table(node, guard)) return;
    std::vector<Expr> terms = ir::conjuncts(guard);
    const auto [common, is_first] = scalar_guards_.emplace(identity_of(node), terms);
    std::erase_if(common->second, [&](const Expr& term) { return term->has_index || !ir::contains(terms, term); });
    contributions_[identity_of(node)].push_back(contribution);
  }

  /// A table that only evaluation reads whole must keep its sparse gradient.
  bool is_unused_table(const Node& node, const Expr& guard) const {
    return lookups_.contains(identity_of(node)) && ir::is_const(ir::in_mode(guard, true), 0);
  }

  void add_read(const ir::ReadAdjoint& use) {
    const Node& source = *use.read->tensor;
    const auto table = lookups_.find(identity_of(source));
    if (table == lookups_.end() || source.shape.empty() || !use.read->args[0]->has_read)
      add_contribution(source, ir::transpose_read(use), use.adjoint.guard);
    else if (!is_unused_table(source, use.adjoint.guard))
      table->second.push_back(use);
  }

  void propagate(const NodePtr& node, const NodePtr& cotangent) {
    Expr reached = true;
    for (const Expr& term : scalar_guards_.at(node.get())) reached = reached && term;
    if (const auto& custom = node->custom_gradient) {
      const std::vector<NodePtr> gradients = instantiate(*custom, cotangent);
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        const Indices at = ir::bound_indices(gradients[i]->shape);
        add_contribution(*custom->inputs[i],
                         ir::make_node(ir::compute_node(at, select(reached, ir::make_read(gradients[i], at), 0.0))),
                         reached);
      }
      return;
    }
    const Indices domain = ir::bound_indices(node->domain);
    const std::vector<Expr> parts = ir::postorder({node->body});
    const auto active = active_parts(parts);
    Adjoint start = seed(node, cotangent, domain);
    start.guard = reached && start.guard;
    ir::ExprMap<Adjoint> adjoints{{node->body.get(), start}};
    for (auto it = parts.rbegin(); it != parts.rend(); ++it) {
      const Expr& e = *it;
      if (!active.contains(e.get()) || !adjoints.contains(e.get())) continue;
      const Adjoint adjoint = adjoints.at(e.get());
      if (e->op == Op::Read) {
        add_read({domain, e, adjoint, start.value});
        continue;
      }
      // A map's own value is stored anyway, so its derivative reads that and frees the argument.
      const Expr result = node->is_map() && ir::same(e, node->body) ? ir::make_read(node, domain) : e;
      for (std::size_t i = 0; i < e->args.size(); ++i) {
        if (!active.contains(e->args[i].get()) || !ir::carries_gradient(e, i)) continue;
        const Adjoint contribution = pull_back_or_fail(*node, e, i, result, adjoint);
        const auto [known, is_new] = adjoints.emplace(e->args[i].get(), contribution);
        if (!is_new) known->second = ir::add(known->second, contribution);
      }
    }
  }

  static Adjoint pull_back_or_fail(const Node& node, const Expr& e, std::size_t arg, const Expr& result,
                                   const Adjoint& adjoint) {
    try {
      return ir::pull_back(e, arg, result, adjoint);
    } catch (const Error& error) {
      fail(fmt::format("{}, and the gradient passes through it (at {}); wrap it in stop_gradient", error.what(),
                       node.name));
    }
  }

  std::vector<NodePtr> order_;
  std::unordered_set<const void*> active_;
  std::unordered_map<const void*, std::vector<NodePtr>> contributions_;
  std::unordered_map<const void*, std::vector<Expr>> scalar_guards_;
  std::unordered_map<const void*, std::vector<ir::ReadAdjoint>> lookups_;
};

} // namespace

std::vector<ir::SplitGradient> ir::split_gradients(const Tensor& y, const std::vector<Tensor>& xs,
                                                   const std::vector<Tensor>& tables) {
  if (y.type() != f32) fail(fmt::format("only f32 has a gradient, and the result is {}", to_string(y.type())));
  std::vector<NodePtr> sources;
  for (const Tensor& x : xs) {
    if (x.type() != f32) fail(fmt::format("only f32 has a gradient, and the argument is {}", to_string(x.type())));
    sources.push_back(x.node());
  }
  Backward backward(y.node(), sources, tables);
  const std::vector<ir::Check> checks = backward.checks();
  std::vector<SplitGradient> gradients;
  for (const NodePtr& source : sources) {
    NodePtr gradient = backward.gradient(*source);
    if (gradient && !checks.empty()) {
      Node checked = *ir::make_copy(gradient);
      checked.checks = checks;
      gradient = ir::make_node(std::move(checked));
    }
    gradients.push_back({Tensor(gradient), backward.lookups(*source)});
  }
  return gradients;
}

std::vector<Tensor> grad_if_used(const Tensor& y, const std::vector<Tensor>& xs, Location where) {
  const OperatorScope scope("grad", where);
  std::vector<Tensor> gradients;
  for (const ir::SplitGradient& gradient : ir::split_gradients(y, xs, {})) gradients.push_back(gradient.whole);
  return gradients;
}

std::vector<Tensor> grad(const Tensor& y, const std::vector<Tensor>& xs, Location where) {
  std::vector<Tensor> gradients = grad_if_used(y, xs, where);
  const OperatorScope scope("grad", where);
  std::vector<NodePtr> graph;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    if (gradients[i].defined()) continue;
    const NodePtr x = xs[i].node();
    if (graph.empty() && !x->is_leaf()) graph = differentiation_order(y.node());
    if (!x->is_leaf() && std::ranges::find(graph, x) == graph.end()) {
      fail(fmt::format("the result is not computed from this tensor of shape {} (made by {}). Compute the result from "
                       "that very tensor, or take the gradient for its source; grad_if_used allows an unused one",
                       to_string(x->shape), x->name));
    }
    gradients[i] = Tensor(filled(x->shape, 0));
  }
  return gradients;
}

Tensor custom_gradient(const Tensor& value, const std::vector<Tensor>& inputs, const GradientRule& rule,
                       Location where) {
  const OperatorScope scope("custom_gradient", where);
  if (value.type() != f32) fail(fmt::format("only f32 has a gradient, and the value is {}", to_string(value.type())));
  ir::CustomGradient custom{.cotangent = ir::make_input("", f32, value.shape())};
  const std::vector<Tensor> gradients = rule(Tensor(custom.cotangent));
  if (gradients.size() != inputs.size())
    fail(fmt::format("the rule gave {} gradients for {} inputs", gradients.size(), inputs.size()));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& x = inputs[i];
    if (x.type() != f32 || capacities(gradients[i].shape()) != capacities(x.shape())) {
      fail(fmt::format("input {} is {} {}, and its gradient has shape {}", i, to_string(x.type()), to_string(x.shape()),
                       to_string(gradients[i].shape())));
    }
    custom.inputs.push_back(x.node());
    custom.gradients.push_back(
        compute(x.shape(), [&](const Indices& at) { return cast(gradients[i](at), f32); }).node());
  }
  Node node = *ir::make_copy(value.node());
  node.custom_gradient = std::move(custom);
  return Tensor(ir::make_node(std::move(node)));
}

Tensor grad(const Tensor& y, const Tensor& x, Location where) { return grad(y, std::vector{x}, where).front(); }

} // namespace halograd
