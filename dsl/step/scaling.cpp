#include "dsl/step/scaling.h"

#include <algorithm>
#include <cmath>

namespace halograd::detail {
namespace {

using ir::Node;
using ir::NodePtr;
using ir::Op;
using enum Scaling::Kind;

bool is_batch(const Dim& dim) { return dim.is_counted() && dim.count()->kind == Node::Kind::BatchCount; }

bool is_near(double a, double b) { return std::abs(a - b) <= 1e-6 * std::abs(b); }

Shape summed_axes(const Node& node) {
  if (node.kind != Node::Kind::Compute || node.reducer != ir::Reducer::Sum) return {};
  return {node.domain.begin() + std::ssize(node.shape), node.domain.end()};
}

bool makes_mean(const Scaling& sum, const Scaling& factor) {
  return factor.kind == Literal && sum.terms > 1 && is_near(sum.terms * factor.constant, 1);
}

Scaling product_of(const Scaling& a, const Scaling& b) {
  const auto [low, high] = std::minmax(a.kind, b.kind);
  const int degree = a.degree + b.degree;
  if (low >= Linear) return {Composite, degree};
  // The fixed extents in a mean's divisor are no constant of the result.
  if (high == Linear && degree == 0 && a.degree != 0) return {Linear};
  const double constant = makes_mean(a, b) ? a.constant : makes_mean(b, a) ? b.constant : a.constant * b.constant;
  return {low == Fixed && high == Count ? Linear : high, degree, constant};
}

Scaling reciprocal(const Scaling& s) { return {s.kind == Linear ? Composite : s.kind, -s.degree, 1 / s.constant}; }

/// Of a sum, a maximum or a choice. A constant beside a total, such as an epsilon, leaves it a total.
int common_degree(const Scaling& a, const Scaling& b) {
  return a.is_factor() ? b.degree : b.is_factor() ? a.degree : std::max(a.degree, b.degree);
}

Scaling sum_of(const Scaling& a, const Scaling& b) {
  if (a.is_factor() && b.is_factor()) return {Fixed};
  const bool is_linear = a.kind != Composite && b.kind != Composite && a.degree == b.degree;
  return {is_linear ? Linear : Composite, common_degree(a, b)};
}

} // namespace

ScalingAnalysis::ScalingAnalysis(const std::vector<NodePtr>& roots) {
  const std::vector<NodePtr> order = ir::topological_order(roots);
  for (const NodePtr& node : order) {
    if (node->kind == Node::Kind::BatchCount) batch_count_ = node;
    if (const auto axis = std::ranges::find_if(node->shape, is_batch); axis != node->shape.end())
      batch_ = axis->capacity() / axis->scale();
  }
  for (const NodePtr& node : order) nodes_[node.get()] = of_node(*node);
}

Scaling ScalingAnalysis::of(const Expr& e) {
  if (const auto known = expressions_.find(e.get()); known != expressions_.end()) return known->second.second;
  const Scaling found = as_mean_if_divided(of_formula(e));
  look_for_batch_size(e);
  expressions_.emplace(e.get(), std::pair(e, found));
  return found;
}

Scaling ScalingAnalysis::of_node(const Node& node) {
  if (node.kind == Node::Kind::BatchCount) return {Count, 1};
  if (node.is_leaf()) return {node.kind == Node::Kind::Input ? Linear : Fixed};
  for (const Expr& e : ir::postorder(node.expressions())) of(e); // in this order, a long formula needs no deep stack
  Scaling body = of(node.body);
  if (node.is_map() && node.shape.empty()) return body;
  const auto is_factor = [&](const NodePtr& operand) { return nodes_.at(operand.get()).is_factor(); };
  body.kind = !std::ranges::all_of(ir::operands(node), is_factor) ? Linear : node.is_map() ? body.kind : Fixed;
  if (node.is_map()) return body;
  const Shape summed = summed_axes(node);
  if (summed.empty()) return {body.kind, node.kind == Node::Kind::Compute ? body.degree : 0};
  const auto batch_axes = static_cast<int>(std::ranges::count_if(summed, is_batch));
  const double terms = batch_axes == 0 ? static_cast<double>(element_count(summed)) : 1;
  return as_mean_if_divided({body.kind, body.degree + batch_axes, body.constant, terms});
}

Scaling ScalingAnalysis::of_formula(const Expr& e) {
  if (e->op == Op::Const) return {Literal, 0, e->type == f32 ? e->value.real : static_cast<double>(e->value.integer)};
  if (e->op == Op::Index) return {Fixed};
  if (e->op == Op::Read) {
    const Scaling source = nodes_.at(e->tensor.get());
    const auto is_factor = [&](const Expr& index) { return of(index).is_factor(); };
    return source.is_factor() && !std::ranges::all_of(e->args, is_factor) ? Scaling{Linear} : source;
  }
  const Scaling a = of(e->args.front());
  const Scaling b = of(e->args.back());
  const bool rounds = e->type != f32 && (e->op == Op::Div || e->args[0].type() == f32);
  if (!rounds && e->type != boolean) {
    if (e->op == Op::Cast || e->op == Op::StopGradient || e->op == Op::Neg) return a;
    if (e->op == Op::Add || e->op == Op::Sub) return sum_of(a, b);
    if (ir::is_product(e->op)) return product_of(a, b);
    if (e->op == Op::Div) return product_of(a, reciprocal(b));
    if (e->op == Op::Select && a.is_factor()) return sum_of(of(e->args[1]), b);
  }
  if (std::ranges::all_of(e->args, [&](const Expr& arg) { return of(arg).is_factor(); })) return {Fixed};
  if (e->op == Op::Select) return {Composite, common_degree(of(e->args[1]), b)};
  return {Composite, e->op == Op::Max || e->op == Op::Abs ? common_degree(a, b) : 0};
}

/// A sum over the batch that is divided by a multiple of the batch size is meant as a mean.
Scaling ScalingAnalysis::as_mean_if_divided(const Scaling& scaling) {
  const double multiple = 1 / std::abs(scaling.constant * static_cast<double>(batch_));
  const bool is_total = scaling.kind == Linear && scaling.degree == 1;
  if (!is_total || batch_ < 2 || !is_near(std::round(multiple), multiple) || !(multiple > 0.5 && multiple < 1e5))
    return scaling;
  suspect_ = suspect_.value_or(std::round(multiple) * static_cast<double>(batch_));
  return {Linear};
}

/// In arithmetic on scalars, as in `seen + 64`, and on an example's position, as in `(i + 1) % 64` and `63 - i`.
void ScalingAnalysis::look_for_batch_size(const Expr& e) {
  if (e->op == Op::Read || e->args.size() != 2 || batch_ < 3) return;
  const int side = of(e->args[0]).kind == Literal ? 0 : 1;
  const Scaling number = of(e->args[side]);
  const Expr& other = e->args[1 - side];
  if (number.kind != Literal || of(other).kind == Literal) return;
  const auto size = static_cast<double>(batch_);
  const double value = std::abs(number.constant);
  bool matches = false;
  if (!e->has_index) {
    const bool is_mean = makes_mean(of(other), e->op == Op::Div ? reciprocal(number) : number);
    matches = !is_mean && of(other).kind != Count && (is_near(value, size) || is_near(value * size, 1));
  } else if (e->op != Op::Mul && !other->has_read) {
    const Indices used = ir::indices_in({other});
    matches =
        used.size() == 1 && is_batch(used[0]->dim) && used[0]->dim.scale() == 1 && (value == size || value == size - 1);
  }
  if (matches) suspect_ = suspect_.value_or(value);
}

} // namespace halograd::detail
