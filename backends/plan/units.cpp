#include "backends/plan/units.h"

#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

void sort_distinct(std::vector<int>& numbers) {
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
}

} // namespace

Units::Units(const ir::LoopNest& nest) : nest_(nest), operands_(size()), readers_(size()), unit_of_(size(), -1) {
  for (const ir::NodePtr& own : nest.order) numbers_.emplace(own.get(), numbers_.size());
  for (int i = 0; i < size(); ++i) {
    for (const ir::NodePtr& operand : ir::operands(*node(i))) operands_[i].push_back(number_of(*operand));
    // A carry that needs no loop is its `next` moved by a step.
    if (node(i)->kind == ir::Node::Kind::Carry && !nest.is_circular(*node(i)))
      operands_[i].push_back(number_of(*nest.next_of(*node(i))));
    sort_distinct(operands_[i]);
    for (const int operand : operands_[i]) readers_[operand].push_back(i);
  }
  for (const ir::LoopNest::Loop& loop : nest.loops) {
    if (loop.parent >= 0) continue;
    std::vector<int> members;
    for (const ir::NodePtr& member : joined(loop.carries, loop.members)) members.push_back(number_of(*member));
    unite(members);
  }
}

void Units::unite(const std::vector<int>& members) {
  const auto unit = static_cast<int>(unit_sources_.size());
  for (const int member : members) unit_of_[member] = unit;
  std::vector<int>& sources = unit_sources_.emplace_back();
  for (const int member : members)
    std::ranges::copy_if(operands_[member], std::back_inserter(sources),
                         [&](int other) { return unit_of_[other] != unit; });
  sort_distinct(sources);
}

std::vector<int> Units::order() const {
  std::vector<int> found;
  std::vector<bool> seen(size());
  std::vector<std::pair<int, std::size_t>> stack; // a node, and how many of its sources are done
  for (int root = 0; root < size(); ++root) {
    if (!seen[root]) stack.emplace_back(root, 0);
    while (!stack.empty()) {
      auto& [number, done] = stack.back();
      seen[number] = true;
      if (done == sources(number).size()) {
        found.push_back(number);
        stack.pop_back();
      } else if (const int source = sources(number)[done++]; !seen[source]) {
        stack.emplace_back(source, 0);
      }
    }
  }
  return found;
}

std::vector<int> Units::depths() const {
  std::vector<int> depth(size());
  for (const int number : order()) {
    if (node(number)->is_leaf()) continue;
    for (const int source : sources(number)) depth[number] = std::max(depth[number], depth[source]);
    depth[number] += unit_of_[number] >= 0 ? heavy_step : step_of(*node(number));
  }
  return depth;
}

} // namespace halograd::backend
