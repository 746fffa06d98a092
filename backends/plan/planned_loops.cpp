// What the planner decides about loops before it forms kernels.

#include "backends/kernel/contraction.h"
#include "backends/plan/passes.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::Node;
using ir::NodePtr;

/// The reads of a contraction's factors that are the same at every step of its loop.
std::vector<Expr> steady_factors(const Node& node, const ir::LoopNest& nest, const ir::NodeMap<ir::NodeAxis>& times) {
  if (node.kind != Node::Kind::Compute) return {};
  const Expr time = ir::bound_indices(node.domain)[times.at(&node).in_domain];
  std::vector<Expr> factors = ReducedTerm(node.reducer, node.body).factors;
  std::erase_if(factors, [&](const Expr& e) {
    return e->op != ir::Op::Read || e->args.size() < 2 || ir::uses(e, time) || nest.loop_of(*e->tensor) >= 0 ||
           std::ranges::any_of(e->tensor->shape, &Dim::is_counted) ||
           std::ranges::any_of(e->args, [](const Expr& index) { return index->has_read; });
  });
  return factors;
}

/// As many as there are threads, unless each slice would have to stream large weights for too few examples.
std::int64_t slices_for(std::int64_t batch, double weight_bytes, int threads) {
  constexpr double largest_weights = 1.2e6;
  constexpr std::int64_t least_reuse = 16;
  // One thread and two have the same plan, and so the same results.
  for (std::int64_t slices = std::min<std::int64_t>(std::max(threads, 2), batch); slices > 1; --slices) {
    if (batch % slices == 0 && (weight_bytes <= largest_weights || batch / slices >= least_reuse)) return slices;
  }
  return 1;
}

} // namespace

PlannedLoops::PlannedLoops(const ir::EntryPoint& entry, int threads, std::vector<Blocks> fusion_groups)
    : LoopNest(entry), sliced(loops.size()), blocks(std::move(fusion_groups)) {
  for (int number = 0; number < std::ssize(blocks); ++number) {
    for (const auto& [node, member] : blocks[number].members) blocks_of[node] = number;
  }
  for (int number = 0; number < std::ssize(loops); ++number) {
    times.push_back(time_axes(number));
    const Loop& loop = loops[number];
    if (threads == 0 || loop.parent >= 0) continue;
    ir::NodeMap<ir::NodeAxis> axes = batch_axes(number);
    const auto has_one_row_each = [&](const NodePtr& node) {
      const Dim& dim = node->shape[axes.at(node.get()).in_shape];
      return ir::is_batch(dim) && dim.scale() == 1 && std::ranges::count_if(node->domain, ir::is_batch) == 1;
    };
    if (axes.empty() || !std::ranges::all_of(loop.members, has_one_row_each)) continue;
    double weight_bytes = 0;
    for (const NodePtr& member : loop.members) {
      for (const Expr& factor : steady_factors(*member, *this, times.back()))
        weight_bytes += 4 * static_cast<double>(element_count(factor->tensor->shape));
    }
    sliced[number] = {slices_for(entry.batch, weight_bytes, threads), std::move(axes)};
  }
}

ir::EntryPoint copy_loop_weights(const ir::EntryPoint& entry) {
  if (entry.links.empty()) return entry;
  const PlannedLoops nest(entry, 0);
  ir::NodeSet first_read; // a weight takes the layout that suits its first reader
  ir::NodeMap<std::vector<Expr>> copied;
  for (const NodePtr& node : nest.order) {
    const int loop = nest.loop_of(*node);
    if (loop < 0) continue;
    for (const Expr& factor : steady_factors(*node, nest, nest.times[loop])) {
      if (!factor->tensor->variable || !first_read.insert(factor->tensor.get()).second)
        copied[node.get()].push_back(factor);
    }
  }
  return ir::rebuilt(entry, [&](const NodePtr& old, const ir::NewNodeOf& current) {
    Node node = ir::with_operands(*old, current);
    for (const Expr& factor : copied[old.get()]) {
      const NodePtr source = current(factor->tensor);
      Node copy = *ir::make_copy(source);
      copy.label = weights_label;
      const NodePtr own = ir::make_node(std::move(copy));
      node.body = ir::rewrite_one(node.body, [&](const Expr& e, std::vector<Expr> args) {
        return e->tensor == source ? ir::make_read(own, std::move(args)) : ir::with_args(e, std::move(args));
      });
    }
    return ir::make_node(std::move(node));
  });
}

} // namespace halograd::backend
