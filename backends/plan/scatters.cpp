#include "backends/plan/passes.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodePtr;

constexpr std::int64_t least_work = 1 << 15;
constexpr std::int64_t wide_enough = 32; ///< elements of a row, for threads to share
constexpr std::int64_t most_parts = 8;
constexpr std::int64_t terms_for_each_copy = 4; ///< for each element of the result, so that the copies cost little

/// The sum of `parts` scatters, each for one stretch of axis `axis` of the domain.
NodePtr in_parts(const Node& node, int axis, std::int64_t parts) {
  const std::int64_t length = ir::ceil_div(node.domain[axis].capacity(), parts);
  const Expr own = ir::open_index(parts);
  const Indices domain = ir::open_indices(with(node.domain, axis, length));
  const Expr position = own * length + domain[axis];
  const std::vector<Expr> formulas =
      ir::normalize(ir::substitute(node.expressions(), ir::bound_indices(node.domain), with(domain, axis, position)));
  const Expr term = select(ir::normalize(position < node.domain[axis]), formulas[0], ir::make_number(node.type, 0));
  const NodePtr copies = ir::make_node(
      ir::scatter_node(inserted(node.shape, 0, parts), inserted(domain, 0, own), with(formulas, 0, own), term));
  return ir::make_map(node.shape, [&](const Indices& at) {
    Expr total = node.base ? ir::make_read(node.base, at) : ir::make_number(node.type, 0);
    for (std::int64_t i = 0; i < parts; ++i) total += ir::make_read(copies, inserted(at, 0, ir::make_number(i32, i)));
    return total;
  });
}

} // namespace

ir::EntryPoint split_scatters(const ir::EntryPoint& entry) {
  const ir::LoopNest nest(entry);
  return ir::rebuilt(entry, [&](const NodePtr& old, const ir::NewNodeOf& current) {
    Node node = ir::with_operands(*old, current);
    if (node.kind != Node::Kind::Scatter || node.is_assigning_scatter()) return ir::make_node(std::move(node));
    std::int64_t direct = 1; // the points of the axes that never collide
    std::int64_t steps = 1;
    int longest = -1;
    for (const Expr& index : ir::bound_indices(node.domain)) {
      const auto axis = static_cast<int>(index->value.integer);
      if (ir::contains(node.targets, index))
        direct *= index->dim.capacity();
      else if (longest < 0 || index->dim.capacity() > node.domain[longest].capacity())
        longest = axis;
    }
    for (const int loop : nest.loops_of(*old)) steps *= nest.loops[loop].steps().capacity();
    const std::int64_t work = element_count(node.domain);
    const std::int64_t parts = std::min(work / element_count(node.shape) / terms_for_each_copy, most_parts);
    // A count that the data gives may be far below its capacity, and the parts would do all of that.
    if (longest < 0 || node.domain[longest].is_counted() || direct / steps >= wide_enough ||
        work / steps < least_work || parts < 2 || node.domain[longest].capacity() < parts)
      return ir::make_node(std::move(node));
    return in_parts(node, longest, static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(parts))));
  });
}

} // namespace halograd::backend
