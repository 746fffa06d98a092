#include "backends/plan/loop_storage.h"

#include "dsl/ir/support.h"

namespace halograd::backend {

using ir::Node;
using ir::NodePtr;

LoopStorage::LoopStorage(const ir::EntryPoint& entry, const PlannedLoops& loops) {
  for (const Blocks& blocks : loops.blocks) {
    for (const auto& [node, member] : blocks.members) {
      for (std::size_t i = 0; member.is_local && !node->shape.empty() && i < member.cuts.size(); ++i)
        kept_[node].block[member.cuts[i]] = blocks.cuts[i].size;
      if (member.is_local && !blocks.is_stream) kept_[node].is_padded = true;
    }
  }
  if (entry.links.empty()) return;
  for (const auto& [carry, next] : entry.links) carries_[next.get()] = carry.get();
  struct Use {
    const Node* user; ///< null for the caller
    Expr read;        ///< undefined if it takes the whole tensor
  };
  ir::NodeMap<std::vector<Use>> uses;
  ir::EntryPoint unlinked = entry;
  unlinked.links.clear();
  for (const NodePtr& root : unlinked.roots()) uses[&owner(*root)].push_back({});
  for (const NodePtr& node : loops.order) {
    if (node->base) uses[&owner(*node->base)].push_back({node.get()});
    for (const Expr& e : ir::postorder(node->expressions())) {
      if (e->tensor) uses[&owner(*e->tensor)].push_back({node.get(), e});
    }
  }
  const auto is_inside = [&](const Use& use, int loop) { return use.user != nullptr && loops.is_in(*use.user, loop); };
  for (const NodePtr& node : loops.order) {
    if (&owner(*node) != node.get()) continue;
    const std::vector<Use>& own = uses[node.get()];
    const Node& last_writer = node->kind == Node::Kind::Carry ? *loops.next_of(*node) : *node;
    for (const int loop : loops.loops_of(*node)) {
      if (loops.is_in(last_writer, loop) &&
          std::ranges::all_of(own, [&](const Use& use) { return is_inside(use, loop); }))
        kept_[node.get()].single_steps.push_back(loops.times[loop].at(node.get()).in_shape);
    }
    if (node->kind != Node::Kind::Carry || !loops.is_circular(*node)) continue;
    const std::vector<int> around = loops.loops_of(last_writer);
    const auto loop =
        std::ranges::find_if(around, [&](int one) { return std::ranges::count(loops.loops[one].carries, node) > 0; });
    kept_[node.get()].has_two_steps =
        loop != around.end() && std::ranges::all_of(own, [&](const Use& use) {
          return is_inside(use, *loop) || (use.read.defined() && use.read->tensor != node &&
                                           ir::same(use.read->args[node->time_axis], ir::last_step(*node)));
        });
  }
}

const Node& LoopStorage::owner(const Node& node) const {
  const auto found = carries_.find(&node);
  return found != carries_.end() ? *found->second : node;
}

Shape LoopStorage::shape(const Node& node) const {
  const Node& own = owner(node);
  const Kept kept = kept_.contains(&own) ? kept_.at(&own) : Kept();
  Shape result = own.shape;
  for (const int axis : kept.single_steps) result[axis] = 1;
  for (const auto& [axis, size] : kept.block) result[axis] = size;
  // Rows a large power of two apart would fall into the same few sets of the cache.
  if (kept.is_padded && !kept.block.empty() && !kept.block.contains(static_cast<int>(result.size()) - 1) &&
      result.back().capacity() % 256 == 0)
    result.back() = result.back().capacity() + 16;
  if (own.kind == Node::Kind::Carry)
    result[own.time_axis] = kept.has_two_steps ? 2 : result[own.time_axis].capacity() + 1;
  return result;
}

Indices LoopStorage::position(const Node& node, Indices at) const {
  const Node& own = owner(node);
  const Kept kept = kept_.contains(&own) ? kept_.at(&own) : Kept();
  for (const int axis : kept.single_steps) at[axis] = ir::make_number(i32, 0);
  for (const auto& [axis, size] : kept.block) at[axis] = at[axis] % size;
  if (own.kind != Node::Kind::Carry) return at;
  Expr& step = at[own.time_axis];
  if ((&own == &node) == own.is_reversed) step = step + 1;
  if (kept.has_two_steps) step = step % 2;
  return at;
}

} // namespace halograd::backend
