#include "halograd/grad.h"

#include <utility>

#include "dsl/autodiff/row_gradient.h"
#include "dsl/ir/loops.h"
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

/// Contributions that are summed at once. More are added one by one, as in an unrolled loop.
constexpr std::ptrdiff_t most_at_once = 8;

/// It stops at nodes that are older than all of `xs`, so that a gradient in each turn of a C++ loop takes linear time.
std::vector<NodePtr> differentiation_order(const NodePtr& y, const std::vector<NodePtr>& xs) {
  std::int64_t oldest = INT64_MAX;
  for (const NodePtr& x : xs) oldest = std::min(oldest, x->kind == Node::Kind::Variable ? 0 : x->serial);
  return ir::children_first(std::vector{y}, [&](const NodePtr& node) {
    if (node->serial < oldest) return std::vector<NodePtr>();
    return joined(ir::operands(*node), node->custom_gradient ? node->custom_gradient->inputs : std::vector<NodePtr>());
  });
}

/// Whether a read reaches only a small part of its tensor.
bool is_slice(const ir::ReadAdjoint& use) {
  const Shape& shape = use.read->tensor->shape;
  double fraction = 1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const ir::Range reach = use.read->args[i]->range;
    const double span = static_cast<double>(reach.high) - static_cast<double>(reach.low) + 1;
    fraction *= std::min(span / static_cast<double>(shape[i].capacity()), 1.0);
  }
  return fraction <= 0.25 || element_count(ir::domain_of(use.domain)) <= element_count(shape) / 4;
}

NodePtr sum_of(const Shape& shape, const std::vector<NodePtr>& parts) {
  if (parts.size() == 1) return parts[0];
  if (std::ssize(parts) > most_at_once) {
    NodePtr total = parts[0];
    for (const NodePtr& one : part(parts, 1)) total = sum_of(shape, {total, one});
    return total;
  }
  return ir::make_map(shape, [&](const Indices& at) {
    Expr total = 0.0;
    for (const NodePtr& one : parts) total = total + ir::make_read(one, at);
    return total;
  });
}

/// `formula`, in which each product of a gradient and another value is zero wherever the gradient is.
Expr keeping_zeros(const Expr& formula, const std::unordered_set<const Node*>& gradients) {
  std::unordered_set<const ir::ExprNode*> of_gradient;
  return ir::rewrite_one(formula, [&](const Expr& e, std::vector<Expr> args) {
    const auto is_gradient = [&](const Expr& arg) { return of_gradient.contains(arg.get()); };
    if (gradients.contains(e->tensor.get()) || std::ranges::any_of(e->args, is_gradient)) of_gradient.insert(e.get());
    if (is_float(e->type) && e->args.size() == 2 && is_gradient(e->args[0]) != is_gradient(e->args[1])) {
      const int side = is_gradient(e->args[0]) ? 0 : 1;
      if (e->op == Op::Mul) return ir::scaled(args[side], args[1 - side]);
      if (e->op == Op::Div && side == 0) return ir::divided(args[0], args[1]);
    }
    return ir::with_args(e, std::move(args));
  });
}

/// The custom gradients for this cotangent.
std::vector<NodePtr> instantiate(const ir::CustomGradient& custom, const NodePtr& cotangent, const std::string& name) {
  std::unordered_set<const Node*> gradients{cotangent.get()};
  const auto finish = [&](Node node) {
    node.body = keeping_zeros(node.body, gradients);
    node.name = name;
    NodePtr made = ir::make_node(std::move(node));
    gradients.insert(made.get());
    return made;
  };
  // Nothing that the inputs are made of can depend on the cotangent.
  return ir::with_replaced(
      custom.gradients, [&](const NodePtr& node) { return node == custom.cotangent ? cotangent : nullptr; },
      custom.inputs, finish);
}

/// A gradient for a tensor of that type.
NodePtr filled(const Shape& shape, DType type, double value) {
  return ir::make_node(ir::compute_node(ir::bound_indices(shape), cast(Expr(value), computed_type(type))));
}

class Backward {
public:
  /// Lookups into `tables` are collected separately, and left out of those tables' dense gradients.
  Backward(const NodePtr& y, const std::vector<NodePtr>& xs, const std::vector<Tensor>& tables)
      : order_(differentiation_order(y, xs)) {
    for (const Tensor& table : tables) lookups_.try_emplace(identity_of(*table.node()));
    for (const NodePtr& x : xs) active_.insert(identity_of(*x));
    find_active();
    add_contribution(*y, {filled(y->shape, y->type, 1)}, true);
    start_reverse_loops(y);
    for (auto it = order_.rbegin(); it != order_.rend(); ++it) {
      const NodePtr& node = *it;
      if (node->is_leaf() || !active_.contains(node.get())) continue;
      const NodePtr cotangent = gradient(*node);
      if (const auto reverse = reverse_carries_.find(node.get()); reverse != reverse_carries_.end())
        links_.push_back({reverse->second, cotangent ? cotangent : filled(node->shape, node->type, 0)});
      if (cotangent) propagate(node, cotangent);
    }
  }

  /// The sum of the contributions to `node`'s gradient, or null. Many slices are added into their places.
  NodePtr gradient(const Node& node) {
    std::vector<Contribution>& contributions = contributions_[identity_of(node)];
    const bool in_place = std::ranges::count(contributions, nullptr, &Contribution::whole) > most_at_once;
    std::vector<NodePtr> parts;
    NodePtr slices;
    for (const auto& [whole, use, name] : contributions) {
      if (whole)
        parts.push_back(whole);
      else if (in_place)
        slices = renamed(ir::scatter_node(node.shape, use.domain, use.read->args, use.adjoint.masked(), slices), name);
      else
        parts.push_back(renamed(*ir::transpose_read(use), name));
    }
    if (slices) parts.push_back(slices);
    if (parts.empty()) return nullptr;
    contributions = {{sum_of(node.shape, parts)}};
    return contributions.front().whole;
  }

  /// `gradient` as a tensor that can stand alone, with the checks and the links that it needs.
  NodePtr finished(NodePtr gradient) const {
    if (gradient && !checks_.empty()) {
      Node checked = *ir::make_copy(gradient);
      checked.checks = checks_;
      gradient = ir::make_node(std::move(checked));
    }
    return gradient ? ir::with_links(gradient, links_) : nullptr;
  }

  std::vector<ir::ReadAdjoint> lookups(const Node& node) const {
    const auto found = lookups_.find(identity_of(node));
    std::vector<ir::ReadAdjoint> all = found != lookups_.end() ? found->second : std::vector<ir::ReadAdjoint>();
    for (ir::ReadAdjoint& use : all) {
      const Expr linked = ir::make_read(ir::with_links(use.seed->tensor, links_), use.seed->args);
      use.adjoint.value = ir::substitute(use.adjoint.value, {use.seed}, {linked});
      use.seed = linked;
    }
    return all;
  }

private:
  /// A tensor, or else a read of a slice. `name` says where that read is.
  struct Contribution {
    NodePtr whole;
    ir::ReadAdjoint slice;
    std::string name;
  };

  static NodePtr renamed(Node node, const std::string& name) {
    node.name = name;
    return ir::make_node(std::move(node));
  }

  /// Also gathers the links and the checks of the active nodes, which must hold even where only the gradient is used.
  void find_active() {
    for (bool again = true; std::exchange(again, false);) {
      for (const NodePtr& node : order_) {
        if (!node->is_leaf() && !active_.contains(node.get()) && depends_on_active(*node)) active_.insert(node.get());
        for (const auto& [carry, next] : node->links)
          again |= is_float(carry->type) && active_.contains(next.get()) && active_.insert(carry.get()).second;
      }
    }
    std::set<std::vector<NodePtr>> checked;
    for (const NodePtr& node : order_) {
      if (!active_.contains(node.get())) continue;
      for (const ir::Check& check : node->checks) {
        if (checked.insert(nodes_of(check)).second) checks_.push_back(check);
      }
      for (const ir::Link& link : node->links) {
        if (nexts_.emplace(link.carry.get(), link.next).second) links_.push_back(link);
      }
    }
  }

  /// The gradient at a link's `next` is that at its carry one step later, so it is a carry in the other direction.
  void start_reverse_loops(const NodePtr& y) {
    if (links_.empty()) return;
    const auto active_sources = [&](const NodePtr& node) {
      std::vector<NodePtr> sources = node->custom_gradient            ? node->custom_gradient->inputs
                                     : node->kind == Node::Kind::Loop ? std::vector{node->base}
                                                                      : ir::operands(*node);
      if (nexts_.contains(node.get())) sources.push_back(nexts_.at(node.get()));
      std::erase_if(sources, [&](const NodePtr& source) { return !active_.contains(source.get()); });
      return sources;
    };
    for (const NodePtr& node : ir::children_first(std::vector{y}, active_sources)) {
      if (!nexts_.contains(node.get()) || !active_.contains(nexts_.at(node.get()).get())) continue;
      const int axis = node->time_axis;
      const NodePtr reverse = reverse_carries_[node.get()] = ir::make_carry(
          filled(without(node->shape, axis), node->type, 0), node->shape[axis], axis, !node->is_reversed);
      add_contribution(*nexts_.at(node.get()), {reverse}, true);
    }
  }

  bool depends_on_active(const Node& node) const {
    if (ir::open_loop_inputs().contains(&node)) return false;
    if (node.base && active_.contains(identity_of(*node.base))) return true;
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
    if (node->kind == Node::Kind::Carry) { // a loop of no steps never reads it
      return {ir::normalize(Expr(node->shape[node->time_axis]) > 0), ir::make_read(cotangent, node->targets)};
    }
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
  void add_contribution(const Node& node, const Contribution& contribution, const Expr& guard) {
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

  void add_read(const ir::ReadAdjoint& use, const std::string& name) {
    const Node& source = *use.read->tensor;
    const auto table = lookups_.find(identity_of(source));
    if (table == lookups_.end() || source.shape.empty() || !use.read->args[0]->has_read)
      add_contribution(source,
                       is_slice(use) ? Contribution{nullptr, use, name}
                                     : Contribution{renamed(*ir::transpose_read(use), name)},
                       use.adjoint.guard);
    else if (!is_unused_table(source, use.adjoint.guard))
      table->second.push_back(use);
  }

  void propagate(const NodePtr& node, const NodePtr& cotangent) {
    Expr reached = true;
    for (const Expr& term : scalar_guards_.at(node.get())) reached = reached && term;
    const std::string name = node->name + (node->name.ends_with(ir::gradient_mark) ? "" : ir::gradient_mark);
    if (const auto& custom = node->custom_gradient) {
      const std::vector<NodePtr> gradients = instantiate(*custom, cotangent, name);
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        const Indices at = ir::bound_indices(gradients[i]->shape);
        add_contribution(*custom->inputs[i],
                         {renamed(ir::compute_node(at, select(reached, ir::make_read(gradients[i], at), 0.0)), name)},
                         reached);
      }
      return;
    }
    if (node->base && active_.contains(identity_of(*node->base))) add_contribution(*node->base, {cotangent}, reached);
    if (node->kind == Node::Kind::Loop) return;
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
        add_read({domain, e, adjoint, start.value}, name);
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
  std::vector<ir::Check> checks_;
  std::vector<ir::Link> links_;
  ir::NodeMap<NodePtr> nexts_;
  ir::NodeMap<NodePtr> reverse_carries_;
  std::unordered_map<const void*, std::vector<Contribution>> contributions_;
  std::unordered_map<const void*, std::vector<Expr>> scalar_guards_;
  std::unordered_map<const void*, std::vector<ir::ReadAdjoint>> lookups_;
};

} // namespace

std::vector<ir::SplitGradient> ir::split_gradients(const Tensor& y, const std::vector<Tensor>& xs,
                                                   const std::vector<Tensor>& tables) {
  if (!is_float(y.type())) fail(fmt::format("only floats have a gradient, and the result is {}", to_string(y.type())));
  std::vector<NodePtr> sources;
  for (const Tensor& x : xs) {
    if (!is_float(x.type()))
      fail(fmt::format("only floats have a gradient, and the argument is {}", to_string(x.type())));
    sources.push_back(x.node());
  }
  Backward backward(y.node(), sources, tables);
  std::vector<SplitGradient> gradients;
  gradients.reserve(sources.size());
  for (const NodePtr& source : sources)
    gradients.push_back({Tensor(backward.finished(backward.gradient(*source))), backward.lookups(*source)});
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
    if (graph.empty() && !x->is_leaf()) graph = ir::everything_under({y.node()}, [](const NodePtr&) { return false; });
    if (!x->is_leaf() && std::ranges::find(graph, x) == graph.end()) {
      fail(fmt::format("the result is not computed from this tensor of shape {} (made by {}). Compute the result from "
                       "that very tensor, or take the gradient for its source; grad_if_used allows an unused one",
                       to_string(x->shape), x->name));
    }
    gradients[i] = Tensor(filled(x->shape, x->type, 0));
  }
  return gradients;
}

Tensor custom_gradient(const Tensor& value, const std::vector<Tensor>& inputs, const GradientRule& rule,
                       Location where) {
  const OperatorScope scope("custom_gradient", where);
  if (!is_float(value.type()))
    fail(fmt::format("only floats have a gradient, and the value is {}", to_string(value.type())));
  ir::CustomGradient custom{.cotangent = ir::make_input("", computed_type(value.type()), value.shape())};
  const std::vector<Tensor> gradients = rule(Tensor(custom.cotangent));
  if (gradients.size() != inputs.size())
    fail(fmt::format("the rule gave {} gradients for {} inputs", gradients.size(), inputs.size()));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& x = inputs[i];
    if (!is_float(x.type()) || capacities(gradients[i].shape()) != capacities(x.shape())) {
      fail(fmt::format("input {} is {} {}, and its gradient has shape {}", i, to_string(x.type()), to_string(x.shape()),
                       to_string(gradients[i].shape())));
    }
    custom.inputs.push_back(x.node());
    custom.gradients.push_back(
        compute(x.shape(), [&](const Indices& at) { return cast(gradients[i](at), computed_type(x.type())); }).node());
  }
  Node node = *ir::make_copy(value.node());
  node.custom_gradient = std::move(custom);
  return Tensor(ir::make_node(std::move(node)));
}

Tensor grad(const Tensor& y, const Tensor& x, Location where) { return grad(y, std::vector{x}, where).front(); }

} // namespace halograd
