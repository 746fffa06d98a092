// The loops of a fusion group over blocks. From the outside in: one loop whose turns the threads share, a loop for each
// further cut, and after the last of them a block for the rows that are left over.

#include "backends/plan/entry_planner.h"
#include "dsl/ir/support.h"

namespace halograd::backend {

void EntryPlanner::add_blocks(const Blocks& blocks, std::span<const Group> groups) {
  const std::size_t first = result_.actions.size();
  std::vector<Range> ranges = start_shared_loop(blocks);
  for (const Group& group : groups) {
    if (group.accumulates) clear(group, group.stores.front(), group.stores.front().node->reducer, ranges);
    for (const Group::Store& store : group.stores) {
      const ir::Reducer runs_as = blocks.members.at(store.node.get()).runs_as;
      if (runs_as != ir::Reducer::None) clear(group, store, runs_as, ranges);
    }
  }
  while (ranges.size() + 1 < blocks.cuts.size()) {
    const Dim& dim = blocks.cuts[ranges.size()].dim;
    ranges.push_back({start_loop(-1, {.turns = dim.capacity(), .scale = dim.scale()}, dim.count()), 1});
  }
  ranges.size() < blocks.cuts.size() ? add_last_cut(blocks, groups, ranges) : add_block(blocks, groups, ranges);
  while (!open_.empty()) end_loop();
  for (Action& action : std::span(result_.actions).subspan(first)) action.subject = blocks.subject;
}

std::vector<EntryPlanner::Range> EntryPlanner::start_shared_loop(const Blocks& blocks) {
  if (blocks.shared == 0) return {};
  Shape turns;
  for (const Blocks::Cut& cut : first(blocks.cuts, blocks.shared)) turns.emplace_back(cut.dim.capacity() / cut.size);
  const Dim& outermost = blocks.cuts[0].dim;
  const std::int64_t all = element_count(turns);
  const std::int64_t scale = outermost.scale() * all / turns[0].capacity();
  const Expr turn = start_loop(-1, {.turns = all, .scale = scale, .is_shared = true}, outermost.count());
  std::vector<Range> ranges;
  for (const Expr& index : ir::row_major_indices(turn, turns))
    ranges.push_back({index * blocks.cuts[ranges.size()].size, blocks.cuts[ranges.size()].size});
  return ranges;
}

void EntryPlanner::clear(const Group& group, const Group::Store& store, ir::Reducer reducer,
                         const std::vector<Range>& ranges) {
  const auto& [node, at, value] = store;
  std::vector<Cut> cuts;
  for (std::size_t i = 0; i < ranges.size(); ++i) cuts.push_back({group.cut_axes[i], ranges[i].start, ranges[i].dim});
  add_kernel({.axes = group.axes, .stores = {{node, at, ir::make_const(node->type, identity(reducer, node->type))}}},
             cuts);
}

void EntryPlanner::add_last_cut(const Blocks& blocks, std::span<const Group> groups, const std::vector<Range>& ranges) {
  const Dim& dim = blocks.cuts.back().dim;
  // Blocks of `size` rows from `start` on, as far as the axis has live rows.
  const auto add_loop = [&](std::int64_t start, std::int64_t size, std::int64_t turns) {
    const Expr live = Expr(dim) - start;
    const ir::NodePtr count = dim.is_counted() ? add_count(maximum(live + (size - 1), 0) / size) : nullptr;
    const Expr offset = start_loop(-1, {.turns = turns}, count) * size;
    const Dim rows =
        dim.is_counted() && size > 1 ? Dim::with_count(add_count(minimum(live - offset, size)), size) : Dim(size);
    add_block(blocks, groups, joined(ranges, {{offset + start, rows}}));
    end_loop();
  };
  const std::int64_t size = blocks.cuts.back().size;
  const std::int64_t left_over = dim.capacity() % size;
  add_loop(0, size, dim.capacity() / size);
  if (left_over > 0) add_loop(dim.capacity() - left_over, left_over, 1);
}

ir::NodePtr EntryPlanner::overwritable(const Blocks& blocks, std::span<const Group> rest,
                                       const Group::Store& store) const {
  const Group& group = rest.front();
  const std::vector<Expr> reads = group.outer_reads();
  for (const Expr& read : reads) {
    const ir::NodePtr& old = read->tensor;
    const auto member = blocks.members.find(old.get());
    const auto reads_it = [&](const Expr& other) { return other->tensor == old; };
    const auto reads_elsewhere = [&](const Expr& other) { return reads_it(other) && !group.is_aligned(other); };
    const auto needs_it = [&](const Group& later) { return std::ranges::count(later.operands(), old) > 0; };
    if (member != blocks.members.end() && member->second.is_local && !old->shape.empty() &&
        old->type == store.node->type && fused_.storage.shape(*old) == fused_.storage.shape(*store.node) &&
        layouts_.of(*old) == layouts_.of(*store.node) && std::ranges::count(group.operands(), old) > 0 &&
        std::ranges::none_of(reads, reads_elsewhere) && std::ranges::none_of(group.inner_reads(), reads_it) &&
        std::ranges::none_of(rest.subspan(1), needs_it))
      return old;
  }
  return nullptr;
}

void EntryPlanner::add_block(const Blocks& blocks, std::span<const Group> groups, const std::vector<Range>& ranges) {
  for (const Group& group : groups) {
    for (const Group::Store& store : group.stores) {
      if (!blocks.members.at(store.node.get()).is_local) continue;
      numbers_.erase(store.node.get()); // of the loop before
      const bool is_first = &store == &group.stores.front();
      if (const ir::NodePtr old =
              is_first ? overwritable(blocks, groups.subspan(&group - groups.data()), store) : nullptr)
        numbers_[store.node.get()] = storage_of(old);
      Storage& storage = result_.storage[storage_of(store.node)];
      storage.is_local = is_shared();
      storage.lasts_one_turn = true;
    }
    std::vector<Cut> cuts;
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      if (group.cut_axes[i].defined()) cuts.push_back({group.cut_axes[i], ranges[i].start, ranges[i].dim});
    }
    if (group.column.defined() && blocks.columns)
      cuts.push_back({group.column, ir::make_number(i32, 0), *blocks.columns});
    add_kernel(group, cuts);
  }
}

ir::NodePtr EntryPlanner::add_count(const Expr& value) {
  ir::NodePtr node = ir::make_scalar(value);
  result_.storage[storage_of(node)].is_local = is_shared();
  add_kernel({.stores = {{node, {}, value}}});
  return node;
}

} // namespace halograd::backend
