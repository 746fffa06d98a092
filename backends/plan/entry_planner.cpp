#include "backends/plan/entry_planner.h"

#include "backends/kernel/pairs.h"
#include "dsl/ir/support.h"

namespace halograd::backend {

using ir::NodePtr;

EntryPlanner::EntryPlanner(const FusedEntry& fused, const Layouts& layouts, const Target& target,
                           std::vector<Kernel>& kernels)
    : fused_(fused), layouts_(layouts), only_kernels_(target.gpu.has_value()),
      pairs_factors_(target.precision == Precision::BF16 && target.multiplies_pairs),
      tensor_cores_(target.has_tensor_cores() ? target.precision : Precision::F32), kernels_(kernels),
      ordering_(order(fused)) {
  result_.entry = fused.entry;
  for (const NodePtr& input : fused_.entry.inputs) storage_of(input);
  if (fused_.entry.batch_count) storage_of(fused_.entry.batch_count);
  if (fused_.entry.shard_range) storage_of(fused_.entry.shard_range);
  for (const NodePtr& length : fused_.entry.lengths) storage_of(length);
  for (const auto& [variable, value, stays_finite] : fused.entry.updates) {
    names_[value.get()] = variable->name;
    for (NodePtr part = value; stays_finite && part && !part->is_leaf(); part = part->base) watched_.insert(part.get());
    if (ordering_.in_place.contains(value.get())) numbers_[value.get()] = storage_of(variable);
  }
  for (const auto& [name, value] : fused.entry.outputs) names_[value.get()] = name;
  for (const NodePtr& root : fused.entry.roots()) ++uses_[root.get()];
  for (const Group& group : fused.groups) {
    for (const NodePtr& operand : group.operands()) ++uses_[operand.get()];
  }
}

EntryPlan EntryPlanner::run() {
  const std::vector<Group>& groups = fused_.groups;
  for (auto item = ordering_.sequence.begin(); item != ordering_.sequence.end(); ++item) {
    enter_loops(*item < groups.size() ? groups[*item].loops : std::vector<int>());
    if (*item >= groups.size()) {
      add_check(fused_.entry.checks[*item - groups.size()]);
    } else if (const int blocks = groups[*item].blocks; blocks >= 0) {
      const auto begin = groups.begin() + static_cast<std::ptrdiff_t>(*item);
      const auto end = std::find_if(begin, groups.end(), [&](const Group& group) { return group.blocks != blocks; });
      add_blocks(fused_.loops.blocks[blocks], {begin, end});
      item += end - begin - 1;
    } else {
      add_group(groups[*item]);
    }
  }
  enter_loops({});
  add_late_copies();
  for (const auto& output : fused_.entry.outputs) result_.outputs.push_back(storage_of(output.value));
  return std::move(result_);
}

int EntryPlanner::number(const void* key, Storage storage) {
  const auto [known, is_new] = numbers_.emplace(key, result_.storage.size());
  if (is_new) result_.storage.push_back(std::move(storage));
  return known->second;
}

int EntryPlanner::storage_of(const ir::VariablePtr& variable) {
  return number(variable.get(), {nullptr, variable, element_count(variable->shape) * size_of(variable->type)});
}

int EntryPlanner::storage_of(const NodePtr& node) {
  if (node->variable) return storage_of(node->variable);
  return number(&fused_.storage.owner(*node),
                {node, nullptr, element_count(fused_.storage.shape(*node)) * size_of(node->type)});
}

void EntryPlanner::enter_loops(const std::vector<int>& wanted) {
  const auto is_wanted = [&](const OpenLoop& open) { return std::ranges::count(wanted, open.number) > 0; };
  while (!open_.empty() && !is_wanted(open_.back())) end_loop();
  for (const int loop : wanted) {
    if (std::ranges::count(open_, loop, &OpenLoop::number) > 0) continue;
    const ir::LoopNest::Loop& own = fused_.loops.loops[loop];
    if (const std::int64_t slices = fused_.loops.sliced[loop].slices; slices > 1)
      start_loop(loop, {.turns = slices, .is_shared = true, .is_over_slices = true}, nullptr);
    start_loop(loop,
               {.turns = own.steps().capacity(), .scale = own.steps().scale(), .is_reversed = own.carry().is_reversed},
               own.steps().count());
  }
}

Expr EntryPlanner::start_loop(int number, const Action::Loop& loop, const NodePtr& count) {
  const NodePtr counter = ir::make_scalar(ir::make_number(i32, 0));
  Action action{.kind = Action::Kind::Loop, .storage = {storage_of(counter)}, .loop = loop};
  if (count) action.storage.push_back(storage_of(count));
  add_action(std::move(action));
  // The clamp tells the simplifier the counter's range.
  open_.push_back({number, result_.actions.size() - 1, clamped(ir::make_read(counter, {}), loop.turns)});
  result_.storage[storage_of(counter)].is_local = is_shared();
  return open_.back().turn;
}

void EntryPlanner::end_loop() {
  result_.actions[open_.back().action].loop.body = static_cast<int>(result_.actions.size() - open_.back().action - 1);
  open_.pop_back();
}

void EntryPlanner::add_action(Action action) {
  action.is_in_loop = !open_.empty();
  for (const OpenLoop& open : open_) (loop_at(open).is_shared ? action.slices : action.steps) *= loop_at(open).turns;
  result_.actions.push_back(std::move(action));
}

std::string EntryPlanner::label(const Group& group) const {
  for (const Group::Store& store : group.stores) {
    if (!group.axes.empty() && names_.contains(store.node.get())) return "writes " + names_.at(store.node.get());
  }
  for (const NodePtr& operand : group.operands()) {
    if (operand->variable && operand->variable->role == ir::Variable::Role::Parameter)
      return "reads " + operand->variable->name;
  }
  return "";
}

void EntryPlanner::prepare_step(const Group& scatter) {
  const NodePtr& node = scatter.stores[0].node;
  Group group{.loops = scatter.loops, .times = scatter.times, .examples = scatter.examples};
  Indices at = ir::open_indices(node->shape);
  for (int axis = 0; axis < std::ssize(at); ++axis) {
    const Expr& target = scatter.stores[0].at[axis];
    if (ir::contains(group.times, target) || ir::same(target, group.examples)) at[axis] = target;
    if (!ir::contains(group.times, target)) group.axes.push_back(at[axis]);
  }
  group.stores = {{node, at, node->base ? ir::make_read(node->base, at) : ir::make_number(node->type, 0)}};
  add_kernel(group);
}

void EntryPlanner::prepare(const NodePtr& node) {
  const auto is_counted_by_data = [](const Dim& dim) { return dim.is_counted() && !ir::is_batch(dim); };
  if (const NodePtr& base = node->base) {
    const bool is_whole = fused_.storage.shape(*base) == base->shape;
    if (!base->is_leaf() && is_whole && uses_.at(base.get()) == 1) numbers_.emplace(node.get(), storage_of(base));
    if (!is_whole) { // a carry has a step more
      const Indices axes = ir::open_indices(node->shape);
      add_kernel({.axes = axes, .stores = {{node, axes, ir::make_read(base, axes)}}});
    } else if (storage_of(node) != storage_of(base)) {
      add_move(*node, {storage_of(node), storage_of(base)});
    }
  } else if (std::ranges::any_of(node->shape, is_counted_by_data)) { // a kernel stops at the count
    const Indices axes = ir::open_indices(node->shape);
    add_kernel({.axes = axes, .stores = {{node, axes, ir::make_number(node->type, 0)}}});
  } else {
    add_move(*node, {storage_of(node)});
  }
}

void EntryPlanner::add_group(const Group& group) {
  if (group.exchanges) {
    const NodePtr& node = group.stores.front().node;
    return result_.actions.push_back(
        {node->kind == ir::Node::Kind::AllGather ? Action::Kind::AllGather : Action::Kind::Sum,
         {storage_of(node), storage_of(node->base)}});
  }
  for (const Group::Store& store : group.stores) {
    if (store.node->kind == ir::Node::Kind::Scatter) group.loops.empty() ? prepare(store.node) : prepare_step(group);
  }
  add_kernel(group);
}

void EntryPlanner::add_kernel(const Group& group, std::vector<Cut> cuts) {
  auto time = group.times.begin();
  for (const OpenLoop& open : open_) {
    if (loop_at(open).is_over_slices && group.examples.defined()) {
      // A slice is computed whole, whatever the batch's count.
      const std::int64_t size = group.examples->dim.capacity() / loop_at(open).turns;
      cuts.push_back({group.examples, open.turn * size, size});
    } else if (open.number >= 0 && !loop_at(open).is_over_slices) {
      cuts.push_back({*time++, open.turn, 1});
    }
  }
  const auto storage = [&](const NodePtr& node) { return storage_of(node); };
  BoundKernel bound = make_kernel(group, {layouts_, fused_.storage, storage, std::move(cuts), is_shared(),
                                          group.blocks >= 0 ? &fused_.loops.blocks[group.blocks] : nullptr});
  for (std::size_t i = 0; i < group.stores.size(); ++i)
    bound.kernel.stores[i].is_watched = watched_.contains(group.stores[i].node.get());
  if (pairs_factors_ && !has_winograd_products(group)) bound.kernel = with_paired_factors(std::move(bound.kernel));
  add_run({for_tensor_cores(std::move(bound.kernel), tensor_cores_), bound.storage}, label(group));
}

void EntryPlanner::add_move(const ir::Node& like, const std::vector<int>& storage) {
  const bool copies = storage.size() > 1;
  if (only_kernels_) return add_run({move_kernel({like.type}, like.shape, copies), storage}, "");
  result_.actions.push_back({copies ? Action::Kind::Copy : Action::Kind::Zero, storage});
}

void EntryPlanner::add_late_copies() {
  constexpr std::size_t most_together = 32; // a launch costs more than copying a scalar
  std::vector<std::pair<std::vector<DType>, std::vector<int>>> together;
  for (const auto& [variable, value, stays_finite] : fused_.entry.updates) {
    if (ordering_.in_place.contains(value.get())) continue;
    const std::vector<int> pair = {storage_of(variable), storage_of(value)};
    if (!only_kernels_ || !value->shape.empty()) {
      add_move(*value, pair);
      continue;
    }
    if (together.empty() || together.back().first.size() == most_together) together.emplace_back();
    together.back().first.push_back(value->type);
    std::ranges::copy(pair, std::back_inserter(together.back().second));
  }
  for (const auto& [types, storage] : together) add_run({move_kernel(types, {}, true), storage}, "");
}

void EntryPlanner::add_run(BoundKernel bound, const std::string& label) {
  add_action({.kind = Action::Kind::Run,
              .storage = bound.storage,
              .kernel = static_cast<int>(kernels_.size()),
              .label = label});
  kernels_.push_back(std::move(bound.kernel));
}

void EntryPlanner::add_check(const ir::Check& check) {
  Action action{.kind = Action::Kind::Check, .check = check};
  for (const NodePtr& node : nodes_of(check)) action.storage.push_back(storage_of(node));
  result_.actions.push_back(std::move(action));
}

} // namespace halograd::backend
