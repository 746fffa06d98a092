#include <algorithm>
#include <unordered_set>

#include "backends/plan/passes.h"

namespace halograd::backend {
namespace {

using ir::Op;

bool has_kink_at_zero(const Expr& e) {
  return !is_float(e->type) || e->op == Op::Relu || e->op == Op::Abs || e->op == Op::Min || e->op == Op::Max ||
         e->op == Op::Floor;
}

/// A sum over more than a window's channels, such as a norm's mean or a weight's gradient, has no exact zeros to speak
/// of.
bool sums_positions(const ir::Node& node) {
  const auto is_long = [](const Dim& dim) { return dim.capacity() > 3; };
  const std::span summed = std::span(node.domain).subspan(std::min(node.shape.size(), node.domain.size()));
  return node.reducer == ir::Reducer::Sum && std::ranges::count_if(summed, is_long) >= 2;
}

} // namespace

bool zeros_matter(const ir::NodePtr& source, const std::vector<ir::NodePtr>& order, const ir::EntryPoint& entry) {
  std::unordered_set<const ir::Node*> carriers{source.get()};
  std::unordered_set<const ir::Node*> statistics;
  for (auto node = std::next(std::ranges::find(order, source)); node != order.end(); ++node) {
    if ((*node)->is_leaf()) continue;
    std::unordered_set<const ir::ExprNode*> carrying;
    std::unordered_set<const ir::ExprNode*> statistical;
    const auto carries = [&](const Expr& e) { return carrying.contains(e.get()); };
    const auto is_statistic = [&](const Expr& e) { return statistical.contains(e.get()); };
    for (const Expr& e : ir::postorder({(*node)->body})) {
      if (!carriers.contains(e->tensor.get()) && std::ranges::none_of(e->args, carries)) {
        if (statistics.contains(e->tensor.get()) || std::ranges::any_of(e->args, is_statistic))
          statistical.insert(e.get());
      } else if (has_kink_at_zero(e)) {
        return true;
      } else if (e->op != Op::Sub || !is_statistic(e->args[1])) { // subtracting a mean moves zeros off the kink
        carrying.insert(e.get());
      }
    }
    if (carries((*node)->body) && !sums_positions(**node))
      carriers.insert(node->get());
    else if (carries((*node)->body) || is_statistic((*node)->body))
      statistics.insert(node->get());
  }
  // What a loop does with them is not followed.
  const auto enters_loop = [&](const ir::Link& link) {
    return carriers.contains(link.carry.get()) || carriers.contains(link.next.get());
  };
  return std::ranges::any_of(entry.links, enters_loop) ||
         std::ranges::any_of(entry.outputs, [&](const auto& output) { return carriers.contains(output.value.get()); });
}

} // namespace halograd::backend
