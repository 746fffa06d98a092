#pragma once

#include <unordered_set>
#include <utility>
#include <vector>

namespace halograd::ir {

/// Every handle reachable from `roots` once, children first. It does not recurse, as graphs can be deep.
template <class Handle, class Children>
std::vector<Handle> children_first(const std::vector<Handle>& roots, const Children& children_of) {
  std::vector<Handle> order;
  std::unordered_set<const void*> seen;
  std::vector<std::pair<Handle, bool>> stack;
  const auto push = [&](const std::vector<Handle>& handles) {
    for (auto it = handles.rbegin(); it != handles.rend(); ++it) {
      if (!seen.contains(it->get())) stack.emplace_back(*it, false);
    }
  };
  push(roots);
  while (!stack.empty()) {
    auto [handle, expanded] = std::move(stack.back());
    stack.pop_back();
    if (expanded) {
      order.push_back(std::move(handle));
    } else if (seen.insert(handle.get()).second) {
      stack.emplace_back(handle, true);
      push(children_of(handle));
    }
  }
  return order;
}

} // namespace halograd::ir
