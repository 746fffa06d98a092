#include "backends/kernel/contraction.h"
#include "backends/plan/passes.h"
#include "backends/plan/units.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodePtr;

/// A map that is zero outside `length` positions from `start` on one axis.
struct Border {
  int axis;
  std::int64_t start;
  std::int64_t length;
  NodePtr inside; ///< made when its first reader is
};

std::optional<Border> border_of(const Node& node) {
  if (!node.is_map() || node.body->op != ir::Op::Select || !ir::is_const(node.body->args[2], 0)) return {};
  for (const Expr& index : ir::bound_indices(node.shape)) {
    ir::Range live{0, index->dim.capacity() - 1};
    for (const Expr& condition : ir::conjuncts(node.body->args[0])) {
      if ((condition->op != ir::Op::Less && condition->op != ir::Op::LessEqual) || condition->args[0].type() != i32)
        continue;
      ir::Affine gap(condition->args[0]); // at most 0 where the condition holds
      gap.add(ir::Affine(condition->args[1]), -1);
      gap.constant += condition->op == ir::Op::Less ? 1 : 0;
      if (gap.terms.size() != 1) continue;
      if (gap.coefficient(index) == 1) live.high = std::min(live.high, -gap.constant);
      if (gap.coefficient(index) == -1) live.low = std::max(live.low, gap.constant);
    }
    const std::int64_t length = live.high - live.low + 1;
    if (!index->dim.is_counted() && length > 1 && length < index->dim.capacity())
      return Border{static_cast<int>(index->value.integer), live.low, length};
  }
  return {};
}

/// The reader's index along the border's axis, if it sums terms that are zero wherever `padded` is.
Expr index_along(const Node& reader, const NodePtr& padded, int axis) {
  if (reader.kind != Node::Kind::Compute || reader.reducer != ir::Reducer::Sum) return {};
  const std::vector<Expr> factors = ir::is_product(reader.body->op) ? reader.body->args : std::vector{reader.body};
  const auto reads_it = [&](const Expr& e) { return e->tensor == padded; };
  const auto read = std::ranges::find_if(factors, reads_it);
  if (read == factors.end() || std::ranges::count_if(ir::postorder({reader.body}), reads_it) != 1) return {};
  // Zero times another factor is zero only if that is finite, as weights are.
  const bool keeps_zero =
      factors.size() == 1 || (reader.body->op == ir::Op::MulNoNan && read == factors.begin()) ||
      std::ranges::any_of(factors, [](const Expr& e) {
        return e->tensor && e->tensor->variable && e->tensor->variable->role == ir::Variable::Role::Parameter;
      });
  const Expr& index = (*read)->args[axis];
  return keeps_zero && index->op == ir::Op::Index && index->dim == padded->shape[axis] ? index : Expr();
}

/// The node's formula for the inside of the border, on axis `axis` of its domain.
Node narrowed(const Node& node, int axis, const Border& border) {
  const Indices at = ir::open_indices(with(node.domain, axis, border.length));
  const Expr body = ir::normalize(ir::inline_at(node, with(at, axis, at[axis] + border.start)));
  return ir::compute_node(first(at, std::ssize(node.shape)), body, node.reducer, part(at, std::ssize(node.shape)));
}

} // namespace

ir::EntryPoint skip_zero_borders(const ir::EntryPoint& entry) {
  const ir::LoopNest nest(entry);
  const Units units(nest);
  ir::NodeMap<Border> borders;
  ir::NodeMap<NodePtr> padded_operands;
  for (int i = 0; i < units.size(); ++i) {
    const NodePtr& node = units.node(i);
    const std::optional<Border> border = units.unit_of(i) < 0 ? border_of(*node) : std::nullopt;
    const auto can_skip = [&](int reader) {
      return units.unit_of(reader) < 0 && !padded_operands.contains(units.node(reader).get()) &&
             index_along(*units.node(reader), node, border->axis).defined();
    };
    if (!border || !std::ranges::all_of(units.readers(i), can_skip)) continue;
    borders.emplace(node.get(), *border);
    for (const int reader : units.readers(i)) padded_operands[units.node(reader).get()] = node;
  }
  if (padded_operands.empty()) return entry;
  return ir::simplify(ir::rebuilt(entry, [&](const NodePtr& old, const ir::NewNodeOf& current) {
    Node node = ir::with_operands(*old, current);
    if (!padded_operands.contains(old.get())) return ir::make_node(std::move(node));
    Border& border = borders.at(padded_operands.at(old.get()).get());
    const NodePtr padded = current(padded_operands.at(old.get()));
    if (!border.inside) border.inside = ir::make_node(narrowed(*padded, border.axis, border));
    const auto axis = static_cast<int>(index_along(node, padded, border.axis)->value.integer);
    node.body = ir::rewrite_one(node.body, [&](const Expr& e, std::vector<Expr> args) {
      return e->tensor == padded
                 ? ir::make_read(border.inside, with(args, border.axis, args[border.axis] - border.start))
                 : ir::with_args(e, std::move(args));
    });
    NodePtr sum = ir::make_node(narrowed(node, axis, border));
    if (axis >= std::ssize(node.shape)) return sum;
    return ir::make_map(node.shape, [&](const Indices& at) {
      const Expr inside = at[axis] - border.start;
      return select(ir::in_range(inside, border.length), ir::make_read(sum, with(at, axis, inside)),
                    ir::make_number(node.type, 0));
    });
  }));
}

} // namespace halograd::backend
