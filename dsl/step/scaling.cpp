#include "dsl/step/scaling.h"

#include <cmath>

#include "dsl/ir/support.h"

namespace halograd::detail {
namespace {

using ir::is_batch;
using ir::Node;
using ir::NodePtr;
using ir::Op;
using enum Scaling::Kind;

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
  // The fixed extents in a mean's divisor do not count towards the result's constant factor.
  if (high == Linear && degree == 0 && a.degree != 0) return {Linear};
  Scaling result{low == Fixed && high == Count ? Linear : high, degree, a.constant * b.constant, a.terms * b.terms,
                 std::max(a.division, b.division)};
  if (degree == 0 && (makes_mean(a, b) || makes_mean(b, a))) {
    result.constant *= result.terms;
    result.terms = 1;
  }
  return result;
}

Scaling reciprocal(const Scaling& s) { return {s.kind == Linear ? Composite : s.kind, -s.degree, 1 / s.constant}; }

/// The scaling of a sum, a maximum or a select. Adding a constant, such as an epsilon, to a total leaves it a total.
int common_degree(const Scaling& a, const Scaling& b) {
  return a.is_factor() ? b.degree : b.is_factor() ? a.degree : std::max(a.degree, b.degree);
}

Scaling sum_of(const Scaling& a, const Scaling& b) {
  if (a.is_factor() && b.is_factor()) return {Fixed};
  const bool is_linear = a.kind != Composite && b.kind != Composite && a.degree == b.degree && a.division == b.division;
  return {is_linear ? Linear : Composite, common_degree(a, b), 1, 1, is_linear ? a.division : -1};
}

} // namespace

ScalingAnalysis::ScalingAnalysis(const std::vector<NodePtr>& roots) {
  const std::vector<NodePtr> order = ir::topological_order(roots);
  for (const NodePtr& node : order) {
    if (node->kind == Node::Kind::BatchCount) batch_count_ = node;
    if (const auto axis = std::ranges::find_if(node->shape, is_batch); axis != node->shape.end())
      batch_ = axis->capacity() / axis->scale();
  }
  for (const NodePtr& node : order) {
    const auto is_of_batch = [&](const NodePtr& operand) { return of_batch_.contains(operand.get()); };
    if (node == batch_count_ || std::ranges::any_of(node->shape, is_batch) ||
        std::ranges::any_of(ir::operands(*node), is_of_batch))
      of_batch_.insert(node.get());
    nodes_[node.get()] = of_node(*node);
  }
}

bool ScalingAnalysis::depends_on_batch(const Expr& e) const {
  return std::ranges::any_of(ir::postorder({e}),
                             [&](const Expr& part) { return of_batch_.contains(part->tensor.get()); });
}

std::optional<double> ScalingAnalysis::batch_size_as_number() const {
  const auto found = std::ranges::find_if(divisors_, [](double divisor) { return divisor > 0; });
  return found != divisors_.end() ? *found : suspect_;
}

Scaling ScalingAnalysis::of(const Expr& e) {
  if (const auto known = expressions_.find(e.get()); known != expressions_.end()) return known->second.second;
  const Scaling found = noting_division(of_formula(e));
  look_for_batch_size(e);
  expressions_.emplace(e.get(), std::pair(e, found));
  return found;
}

Scaling ScalingAnalysis::of_node(const Node& node) {
  if (node.kind == Node::Kind::BatchCount) return {Count, 1};
  if (node.kind == Node::Kind::Loop) return nodes_.at(node.base.get());
  if (node.kind == Node::Kind::Input || node.kind == Node::Kind::Length || node.kind == Node::Kind::Carry)
    return {Linear};
  if (node.is_leaf()) return {Fixed};
  for (const Expr& e : ir::postorder(node.expressions())) of(e); // in this order, a long formula needs no deep stack
  Scaling body = of(node.body);
  const std::vector<NodePtr> operands = ir::operands(node);
  const bool is_scalar_formula = node.is_map() && node.shape.empty();
  note_summary(node, operands, body.kind == Composite);
  if (is_scalar_formula) {
    combining_.erase(&node); // its formula is taken apart as an expression
    return body;
  }
  const auto is_factor = [&](const NodePtr& operand) { return nodes_.at(operand.get()).is_factor(); };
  body.kind = !std::ranges::all_of(operands, is_factor) ? Linear : node.is_map() ? body.kind : Fixed;
  if (node.is_map()) return body;
  const Shape summed = summed_axes(node);
  if (summed.empty()) return {body.kind, node.kind == Node::Kind::Compute ? body.degree : 0};
  const auto batch_axes = static_cast<int>(std::ranges::count_if(summed, is_batch));
  for (const Dim& dim : summed) body.terms *= static_cast<double>(is_batch(dim) ? dim.scale() : dim.capacity());
  body.degree += batch_axes;
  return noting_division(body);
}

void ScalingAnalysis::note_summary(const Node& node, const std::vector<NodePtr>& operands, bool is_composite) {
  const auto is_small = [](const Shape& shape) {
    constexpr std::int64_t most_elements = 1 << 16; // each is carried from batch to batch
    return std::ranges::none_of(shape, &Dim::is_counted) && element_count(shape) <= most_elements;
  };
  const auto is_summary = [&](const NodePtr& operand) {
    return is_small(operand->shape) &&
           (operand == batch_count_ || !of_batch_.contains(operand.get()) || summaries_.contains(operand.get()));
  };
  const auto combines = [&](const NodePtr& operand) { return combines_sums(*operand); };
  if (std::ranges::any_of(summed_axes(node), is_batch)) summaries_.insert(&node);
  if (!of_batch_.contains(&node) || node.kind != Node::Kind::Compute || node.custom_gradient ||
      !is_small(node.domain) || !std::ranges::all_of(operands, is_summary))
    return;
  summaries_.insert(&node);
  if (is_composite || std::ranges::any_of(operands, combines)) combining_.insert(&node);
}

Scaling ScalingAnalysis::of_formula(const Expr& e) {
  if (e->op == Op::Const)
    return {Literal, 0, is_float(e->type) ? e->value.real : static_cast<double>(e->value.integer)};
  if (e->op == Op::Index) return {Fixed};
  if (e->op == Op::Read) {
    const Scaling source = nodes_.at(e->tensor.get());
    const auto is_factor = [&](const Expr& index) { return of(index).is_factor(); };
    if (combines_sums(*e->tensor)) return {Composite, source.degree};
    return source.is_factor() && !std::ranges::all_of(e->args, is_factor) ? Scaling{Linear} : source;
  }
  const Scaling a = of(e->args.front());
  const Scaling b = of(e->args.back());
  const bool rounds = !is_float(e->type) && (e->op == Op::Div || is_float(e->args[0].type()));
  if (!rounds && e->type != boolean) {
    if (e->op == Op::Cast || e->op == Op::StopGradient || e->op == Op::Neg) return a;
    if (e->op == Op::Add || e->op == Op::Sub) return sum_of(a, b);
    if (ir::is_product(e->op) || e->op == Op::Div) {
      const Scaling product = product_of(a, e->op == Op::Div ? reciprocal(b) : b);
      for (const int division : {a.division, b.division}) {
        if (division >= 0 && product.degree == 0) divisors_[division] = 0;
      }
      return product;
    }
    if (e->op == Op::Select && a.is_factor()) return sum_of(of(e->args[1]), b);
  }
  if (std::ranges::all_of(e->args, [&](const Expr& arg) { return of(arg).is_factor(); })) return {Fixed};
  if (e->op == Op::Select) return {Composite, common_degree(of(e->args[1]), b)};
  return {Composite, e->op == Op::Max || e->op == Op::Abs ? common_degree(a, b) : 0};
}

/// The divisor is the batch size, perhaps times some of the other extents that were summed over, and perhaps doubled.
Scaling ScalingAnalysis::noting_division(Scaling scaling) {
  const double divisor = 1 / std::abs(scaling.constant);
  const double multiple = std::round(divisor / static_cast<double>(batch_));
  if (scaling.kind != Linear || scaling.degree != 1 || scaling.division >= 0 || batch_ < 2 || multiple < 1 ||
      !is_near(multiple * static_cast<double>(batch_), divisor) || std::fmod(2 * scaling.terms, multiple) != 0)
    return scaling;
  scaling.division = static_cast<int>(divisors_.size());
  divisors_.push_back(std::round(divisor));
  return scaling;
}

/// Finds the batch size in arithmetic on scalars, as in `seen + 64`, or on an example's position, as in `63 - i`.
void ScalingAnalysis::look_for_batch_size(const Expr& e) {
  // A number of bits, as in a random key's `>> 32`, is never a number of examples.
  if (e->op == Op::Read || e->op == Op::ShiftLeft || e->op == Op::ShiftRight || e->args.size() != 2 || batch_ < 3)
    return;
  const int side = of(e->args[0]).kind == Literal ? 0 : 1;
  const Scaling number = of(e->args[side]);
  const Expr& other = e->args[1 - side];
  if (number.kind != Literal || of(other).kind == Literal) return;
  const auto size = static_cast<double>(batch_);
  const double value = std::abs(number.constant);
  bool matches = false;
  if (!e->has_index) {
    const bool divides = ir::is_product(e->op) ? value < 1 : e->op == Op::Div && side == 1;
    matches = !divides && of(other).kind != Count && is_near(value, size);
  } else if (e->op != Op::Mul && !other->has_read) {
    const Indices used = ir::indices_in({other});
    matches =
        used.size() == 1 && is_batch(used[0]->dim) && used[0]->dim.scale() == 1 && (value == size || value == size - 1);
  }
  if (matches) suspect_ = suspect_.value_or(value);
}

} // namespace halograd::detail
