#include "backends/plan/plan.h"

#include <utility>

#include "backends/plan/derived.h"
#include "backends/plan/entry_planner.h"
#include "backends/plan/narrow_weights.h"
#include "dsl/ir/support.h"

namespace halograd::backend {
namespace {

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

FusedEntry fused_entry(const ir::EntryPoint& entry, const Target& target, DerivedTensors* derived,
                       PlanDecider& decider) {
  decider.enter(entry.name);
  // A GPU's kernel takes a limited number of tensors, and a sum over all gradients would read one for each.
  const std::size_t most_tensors = target.gpu ? 64 : SIZE_MAX;
  ir::EntryPoint rewritten = split_scatters(crop_unread(skip_zero_borders(ir::simplify(entry))));
  rewritten = apply_winograd(rewritten, target.gpu ? Winograd::Never : target.winograd,
                             derived != nullptr ? derived->frozen() : std::set<const ir::Variable*>(), decider);
  if (!target.gpu && target.fusion_groups) rewritten = split_batch_sums(rewritten, target, decider);
  ir::EntryPoint inlined =
      inline_maps(target.segments_loops ? segment_loops(rewritten) : rewritten, target.gpu.has_value());
  if (derived != nullptr) inlined = derived->hoist(inlined);
  inlined = recompute_cheap_maps(inlined, target.thrift, decider);
  BlockedEntry blocked =
      target.gpu ? form_streams(inlined, target, decider) : form_blocks(copy_loop_weights(inlined), target, decider);
  const int threads = target.gpu || !target.fusion_groups ? 0 : target.threads;
  for (const ir::EntryPoint::Update& update : blocked.entry.updates) {
    if (update.value->type != update.variable->type) throw InternalError("an update has changed its type");
  }
  FusedEntry fused{blocked.entry, {blocked.entry, threads, std::move(blocked.blocks)}};
  fused.groups = fuse(fused.entry, fused.loops, most_tensors, decider);
  if (copies_a_table(fused))
    fused.groups = fuse(fused.entry, fused.loops, most_tensors, decider, AssigningScatters::Apart);
  if (target.precision == Precision::BF16) save_activations_in_bf16(fused);
  return fused;
}

} // namespace

int Plan::entry_number(std::string_view entry_name) const {
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].entry.name == entry_name) return static_cast<int>(i);
  }
  throw Error(fmt::format("step '{}' has no entry point '{}'", name, entry_name));
}

Plan make_plan(const ir::Program& program, const Target& target, const std::vector<std::string>& only,
               const PlanChooser& choose) {
  return finish_plan(draft_plan(program, target, only, choose), target, choose);
}

Plan draft_plan(const ir::Program& program, const Target& target, const std::vector<std::string>& only,
                const PlanChooser& choose) {
  if (target.gpu && program.ranks > 1) throw Error("ranks train on CPUs only");
  std::vector<FusedEntry> fused;
  DerivedTensors derived(program, target.largest_derived);
  PlanDecider decider(choose);
  NarrowWeights narrow(derived.frozen());
  for (const ir::EntryPoint& entry : program.entries)
    fused.push_back(fused_entry(narrow.folded(entry), target, &derived, decider));
  const auto is_wanted = [&](const std::string& name) {
    return only.empty() || name == ir::initialize_entry || name == derive_entry || std::ranges::count(only, name) > 0;
  };
  std::vector<const ir::EntryPoint*> wanted;
  for (const FusedEntry& entry : fused) {
    if (is_wanted(entry.entry.name)) wanted.push_back(&entry.entry);
  }
  const ir::EntryPoint derivation = derived.entry_for(wanted);
  if (!derivation.updates.empty()) fused.push_back(fused_entry(derivation, target, nullptr, decider));

  std::vector<const FusedEntry*> by_weight;
  for (const FusedEntry& entry : fused) by_weight.push_back(&entry);
  const auto rank = [](const FusedEntry* f) {
    return f->entry.name == ir::train_entry ? 0 : f->entry.name == ir::initialize_entry ? 2 : 1;
  };
  std::ranges::stable_sort(by_weight, [&](const FusedEntry* a, const FusedEntry* b) { return rank(a) < rank(b); });
  decider.enter("");
  const Layouts layouts(by_weight, target.gpu ? 0 : target.lanes, decider);

  Plan plan{.name = program.name,
            .variables = program.variables,
            .finite_variables = program.finite_variables(),
            .frozen_variables = program.frozen_variables(),
            .narrow_parameters = program.narrow_parameters,
            .ranks = program.ranks};
  for (const ir::EntryPoint::Update& update : derivation.updates) plan.variables.push_back(update.variable);
  for (const ir::VariablePtr& variable : plan.variables) plan.layouts.push_back(layouts.of(*variable));
  for (const FusedEntry& entry : fused) {
    if (is_wanted(entry.entry.name)) plan.entries.push_back(EntryPlanner(entry, layouts, target, plan.kernels).run());
  }
  plan.decisions = decider.decisions();
  return plan;
}

Plan finish_plan(Plan draft, const Target& target, const PlanChooser& choose) {
  const std::vector<Kernel> drafted = std::exchange(draft.kernels, {});
  Plan plan = std::move(draft);
  PlanDecider decider(choose);
  std::map<std::string, int> kernel_numbers;
  std::map<std::string, ir::VariablePtr> offsets;
  for (EntryPlan& own : plan.entries) {
    decider.enter(own.entry.name);
    std::vector<Kernel> kernels; // one for each action
    for (Action& action : own.actions) {
      if (action.kernel >= 0)
        kernels.push_back(drafted[std::exchange(action.kernel, static_cast<int>(kernels.size()))]);
    }
    if (target.fusion_groups) (target.gpu ? form_row_groups : form_fusion_groups)(own, kernels, target, decider);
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
  plan.decisions = joined(plan.decisions, decider.decisions());
  return plan;
}

} // namespace halograd::backend
