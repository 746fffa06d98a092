#include "backends/kernel/contraction.h"
#include "backends/plan/passes.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodePtr;

/// Each example's sum must be at least this long, and this many times smaller than each factor.
constexpr std::int64_t shortest_sum = 64;
constexpr std::int64_t least_shrinking = 2;

/// The one axis of a sum's domain that runs over the examples, if it is reduced; or -1.
int summed_batch_axis(const Node& node) {
  if (node.kind != Node::Kind::Compute || node.reducer != ir::Reducer::Sum ||
      std::ranges::count_if(node.domain, ir::is_batch) != 1)
    return -1;
  const auto axis = static_cast<int>(std::ranges::find_if(node.domain, ir::is_batch) - node.domain.begin());
  return axis >= std::ssize(node.shape) ? axis : -1;
}

NodePtr by_example(const Node& node, int axis) {
  const Dim& rows = node.domain[axis];
  const Expr example = ir::open_index(rows.over(rows.scale()));
  const Indices at = ir::open_indices(with(node.domain, axis, rows.scale()));
  const Indices axes = first(at, std::ssize(node.shape));
  const Expr term = ir::normalize(ir::inline_at(node, with(at, axis, example * rows.scale() + at[axis])));
  Indices reduced = part(at, std::ssize(node.shape));
  std::erase_if(reduced, [](const Expr& index) { return ir::is_unit(index->dim); });
  const Indices kept = inserted(axes, 0, example);
  const NodePtr sums = ir::make_node(ir::compute_node(kept, term, ir::Reducer::Sum, reduced));
  return ir::make_node(ir::compute_node(axes, ir::make_read(sums, kept), ir::Reducer::Sum, {example}));
}

} // namespace

ir::EntryPoint split_batch_sums(const ir::EntryPoint& entry, const Target& target, PlanDecider& decider) {
  if (entry.batch < 2 || !entry.links.empty()) return entry;
  return ir::rebuilt(entry, [&](const NodePtr& old, const ir::NewNodeOf& current) {
    NodePtr node = ir::make_node(ir::with_operands(*old, current));
    const int axis = summed_batch_axis(*node);
    if (axis < 0) return node;
    const std::int64_t results = element_count(node->shape);
    const std::int64_t length = element_count(node->domain) / results / entry.batch;
    std::int64_t read = 0;
    std::int64_t smallest = INT64_MAX; // a larger factor may be wide, and never be stored
    for (const NodePtr& operand : ir::operands(*node)) read += element_count(operand->shape);
    for (const Expr& factor : ReducedTerm(node->reducer, node->body).factors)
      smallest = std::min(smallest, factor->tensor ? element_count(factor->tensor->shape) : INT64_MAX);
    const std::int64_t room = std::min(read, smallest) / entry.batch;
    if (length < 2) return node;
    // Operands that the threads' caches hold gain nothing from a fusion group.
    const bool is_plausible = length >= shortest_sum && 4 * read >= target.l2_bytes && results <= room;
    const bool is_preferred = is_plausible && 4 * read >= 2 * target.l2_bytes && least_shrinking * results <= room;
    return decider.ask_flag(subject_of("sum", {node}), "by_example", is_preferred, is_plausible)
               ? by_example(*node, axis)
               : node;
  });
}

} // namespace halograd::backend
