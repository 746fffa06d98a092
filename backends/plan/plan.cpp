#include "backends/plan/plan.h"

#include "backends/plan/derived.h"
#include "backends/plan/make_kernel.h"
#include "backends/plan/passes.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

using ir::NodePtr;

class EntryPlanner {
public:
  /// With `only_kernels`, copies and zeroing are kernels too, which a GPU can stop after a failed check.
  /// Each action gets a kernel of its own in `kernels`.
  EntryPlanner(const FusedEntry& fused, const Layouts& layouts, bool only_kernels, std::vector<Kernel>& kernels)
      : fused_(fused), layouts_(layouts), only_kernels_(only_kernels), kernels_(kernels), ordering_(order(fused)) {
    result_.entry = fused.entry;
    for (const NodePtr& input : fused_.entry.inputs) storage_of(input);
    if (fused_.entry.batch_count) storage_of(fused_.entry.batch_count);
    if (fused_.entry.shard_range) storage_of(fused_.entry.shard_range);
    for (const NodePtr& length : fused_.entry.lengths) storage_of(length);
    for (const auto& [variable, value, stays_finite] : fused.entry.updates) {
      names_[value.get()] = variable->name;
      for (NodePtr part = value; stays_finite && part && !part->is_leaf(); part = part->base)
        watched_.insert(part.get());
      if (ordering_.in_place.contains(value.get())) numbers_[value.get()] = storage_of(variable);
    }
    for (const auto& [name, value] : fused.entry.outputs) names_[value.get()] = name;
    for (const NodePtr& root : fused.entry.roots()) ++uses_[root.get()];
    for (const Group& group : fused.groups) {
      for (const NodePtr& operand : group.operands()) ++uses_[operand.get()];
    }
  }

  EntryPlan run() {
    for (const std::size_t item : ordering_.sequence) {
      enter_loops(item < fused_.groups.size() ? fused_.groups[item].loops : std::vector<int>());
      item < fused_.groups.size() ? add_group(fused_.groups[item])
                                  : add_check(fused_.entry.checks[item - fused_.groups.size()]);
    }
    enter_loops({});
    add_late_copies();
    for (const auto& output : fused_.entry.outputs) result_.outputs.push_back(storage_of(output.value));
    return std::move(result_);
  }

private:
  struct OpenLoop {
    int number;
    std::size_t action;
    NodePtr counter;
  };

  int number(const void* key, Storage storage) {
    const auto [known, is_new] = numbers_.emplace(key, result_.storage.size());
    if (is_new) result_.storage.push_back(std::move(storage));
    return known->second;
  }

  int storage_of(const ir::VariablePtr& variable) {
    return number(variable.get(), {nullptr, variable, element_count(variable->shape) * size_of(variable->type)});
  }

  int storage_of(const NodePtr& node) {
    if (node->variable) return storage_of(node->variable);
    return number(&fused_.storage.owner(*node),
                  {node, nullptr, element_count(fused_.storage.shape(*node)) * size_of(node->type)});
  }

  /// Ends the open loops that are not among `wanted`, and starts the others.
  void enter_loops(const std::vector<int>& wanted) {
    const auto is_wanted = [&](const OpenLoop& open) { return std::ranges::count(wanted, open.number) > 0; };
    for (; !open_.empty() && !is_wanted(open_.back()); open_.pop_back())
      result_.actions[open_.back().action].loop.body =
          static_cast<int>(result_.actions.size() - open_.back().action - 1);
    for (const int loop : wanted) {
      if (std::ranges::count(open_, loop, &OpenLoop::number) > 0) continue;
      const ir::LoopNest::Loop& own = fused_.loops.loops[loop];
      if (const std::int64_t slices = fused_.loops.sliced[loop].slices; slices > 1)
        start_loop(loop, {.turns = slices, .is_over_slices = true}, nullptr);
      start_loop(
          loop, {.turns = own.steps().capacity(), .scale = own.steps().scale(), .is_reversed = own.carry().is_reversed},
          own.steps().count());
    }
  }

  void start_loop(int number, const Action::Loop& loop, const NodePtr& count) {
    const NodePtr counter = counters_.emplace_back(ir::make_scalar(ir::make_number(i32, 0)));
    Action action{.kind = Action::Kind::Loop, .storage = {storage_of(counter)}, .loop = loop};
    if (count) action.storage.push_back(storage_of(count));
    add_action(std::move(action));
    open_.push_back({number, result_.actions.size() - 1, counter});
    result_.storage[storage_of(counter)].is_local = loop_at(open_.front()).is_over_slices;
  }

  const Action::Loop& loop_at(const OpenLoop& open) const { return result_.actions[open.action].loop; }

  void add_action(Action action) {
    action.is_in_loop = !open_.empty();
    for (const OpenLoop& open : open_)
      (loop_at(open).is_over_slices ? action.slices : action.steps) *= loop_at(open).turns;
    result_.actions.push_back(std::move(action));
  }

  std::string label(const Group& group) const {
    for (const Group::Store& store : group.stores) {
      if (!group.axes.empty() && names_.contains(store.node.get())) return "writes " + names_.at(store.node.get());
    }
    for (const NodePtr& operand : group.operands()) {
      if (operand->variable && operand->variable->role == ir::Variable::Role::Parameter)
        return "reads " + operand->variable->name;
    }
    return "";
  }

  /// The same in a loop, where it is done for one step.
  void prepare_step(const Group& scatter) {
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

  /// Gives a scatter the elements that it starts from.
  void prepare(const NodePtr& node) {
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

  void add_group(const Group& group) {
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

  void add_kernel(const Group& group) {
    Surroundings around{layouts_, fused_.storage, [&](const NodePtr& node) { return storage_of(node); }};
    for (const OpenLoop& open : open_) {
      if (loop_at(open).is_over_slices)
        std::tie(around.slice, around.slices) = std::pair(open.counter, loop_at(open).turns);
      else
        around.steps.push_back(open.counter);
    }
    BoundKernel bound = make_kernel(group, around);
    for (std::size_t i = 0; i < group.stores.size(); ++i)
      bound.kernel.stores[i].is_watched = watched_.contains(group.stores[i].node.get());
    add_run(std::move(bound), label(group));
  }

  /// Fills the first of `storage` from the second, or with zeros if there is none.
  void add_move(const ir::Node& like, const std::vector<int>& storage) {
    const bool copies = storage.size() > 1;
    if (only_kernels_) return add_run({move_kernel({like.type}, like.shape, copies), storage}, "");
    result_.actions.push_back({copies ? Action::Kind::Copy : Action::Kind::Zero, storage});
  }

  /// Makes the updates that are not in place. A launch costs more than copying a scalar, so those go together.
  void add_late_copies() {
    constexpr std::size_t most_together = 32;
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

  void add_run(BoundKernel bound, const std::string& label) {
    add_action({.kind = Action::Kind::Run,
                .storage = bound.storage,
                .kernel = static_cast<int>(kernels_.size()),
                .label = label});
    kernels_.push_back(std::move(bound.kernel));
  }

  void add_check(const ir::Check& check) {
    Action action{.kind = Action::Kind::Check, .check = check};
    for (const NodePtr& node : nodes_of(check)) action.storage.push_back(storage_of(node));
    result_.actions.push_back(std::move(action));
  }

  const FusedEntry& fused_;
  const Layouts& layouts_;
  bool only_kernels_;
  std::vector<Kernel>& kernels_;
  Ordering ordering_;
  std::map<const void*, int> numbers_;
  ir::NodeMap<std::string> names_;
  ir::NodeMap<int> uses_;
  std::set<const ir::Node*> watched_;
  std::vector<OpenLoop> open_;
  std::vector<NodePtr> counters_; ///< kept, since storage goes by address
  EntryPlan result_;
};

/// An assigning scatter that cannot run in place costs two copies of its whole table. That happens if a check, or
/// another reader of the table, waits for something that was fused with it.
bool copies_a_table(const FusedEntry& fused) {
  const auto is_assigning_scatter = [](const auto& update) { return update.value->is_assigning_scatter(); };
  if (std::ranges::none_of(fused.entry.updates, is_assigning_scatter)) return false;
  const Ordering ordering = order(fused);
  return std::ranges::any_of(fused.entry.updates, [&](const ir::EntryPoint::Update& update) {
    return is_assigning_scatter(update) && !ordering.in_place.contains(update.value.get());
  });
}

FusedEntry fused_entry(const ir::EntryPoint& entry, const Target& target, DerivedTensors* derived) {
  // A GPU's kernel takes a limited number of tensors, and a sum over all gradients would read one for each.
  const std::size_t most_tensors = target.gpu ? 64 : SIZE_MAX;
  ir::EntryPoint rewritten = split_scatters(crop_unread(ir::simplify(entry)));
  rewritten = apply_winograd(rewritten, target.gpu ? Winograd::Never : target.winograd);
  ir::EntryPoint inlined = inline_maps(target.segments_loops ? segment_loops(rewritten) : rewritten);
  if (derived != nullptr) inlined = derived->hoist(inlined);
  if (!target.gpu) inlined = copy_loop_weights(inlined);
  FusedEntry fused{inlined, {inlined, target.gpu || !target.fusion_groups ? 0 : target.threads}};
  fused.groups = fuse(inlined, fused.loops, most_tensors);
  if (copies_a_table(fused)) fused.groups = fuse(inlined, fused.loops, most_tensors, AssigningScatters::Apart);
  return fused;
}

} // namespace

int Plan::entry_number(std::string_view entry_name) const {
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].entry.name == entry_name) return static_cast<int>(i);
  }
  throw Error(fmt::format("step '{}' has no entry point '{}'", name, entry_name));
}

Plan make_plan(const ir::Program& program, const Target& target, const std::vector<std::string>& only) {
  if (target.gpu && program.ranks > 1) throw Error("ranks train on CPUs only");
  std::vector<FusedEntry> fused;
  DerivedTensors derived(program);
  for (const ir::EntryPoint& entry : program.entries)
    fused.push_back(fused_entry(entry, target, target.keeps_derived ? &derived : nullptr));
  const auto is_wanted = [&](const std::string& name) {
    return only.empty() || name == ir::initialize_entry || name == derive_entry || std::ranges::count(only, name) > 0;
  };
  std::vector<const ir::EntryPoint*> wanted;
  for (const FusedEntry& entry : fused) {
    if (is_wanted(entry.entry.name)) wanted.push_back(&entry.entry);
  }
  const ir::EntryPoint derivation = derived.entry_for(wanted);
  if (!derivation.updates.empty()) fused.push_back(fused_entry(derivation, target, nullptr));

  std::vector<const FusedEntry*> by_weight;
  for (const FusedEntry& entry : fused) by_weight.push_back(&entry);
  const auto rank = [](const FusedEntry* f) {
    return f->entry.name == ir::train_entry ? 0 : f->entry.name == ir::initialize_entry ? 2 : 1;
  };
  std::ranges::stable_sort(by_weight, [&](const FusedEntry* a, const FusedEntry* b) { return rank(a) < rank(b); });
  const Layouts layouts(by_weight, target.gpu ? 0 : 2 * std::int64_t{target.lanes});

  Plan plan{.name = program.name,
            .variables = program.variables,
            .finite_variables = program.finite_variables(),
            .frozen_variables = program.frozen_variables(),
            .ranks = program.ranks};
  for (const ir::EntryPoint::Update& update : derivation.updates) plan.variables.push_back(update.variable);
  for (const ir::VariablePtr& variable : plan.variables) plan.layouts.push_back(layouts.of(*variable));
  std::map<std::string, int> kernel_numbers;
  std::map<std::string, ir::VariablePtr> offsets;
  for (const FusedEntry& entry : fused) {
    if (!is_wanted(entry.entry.name)) continue;
    std::vector<Kernel> kernels;
    EntryPlan& own = plan.entries.emplace_back(EntryPlanner(entry, layouts, target.gpu.has_value(), kernels).run());
    if (!target.gpu && target.fusion_groups) form_fusion_groups(own, kernels, target);
    if (own.entry.shard_range) form_buckets(own, kernels);
    share_offset_kernels(own, kernels, offsets);
    for (Action& action : own.actions) {
      if (action.kernel < 0) continue;
      const auto [known, is_new] = kernel_numbers.emplace(kernels[action.kernel].identity(), plan.kernels.size());
      if (is_new) plan.kernels.push_back(std::move(kernels[action.kernel]));
      action.kernel = known->second;
    }
  }
  for (const auto& [name, literal] : offsets) {
    plan.variables.push_back(literal);
    plan.layouts.push_back(Layout::row_major(1));
  }
  return plan;
}

} // namespace halograd::backend
