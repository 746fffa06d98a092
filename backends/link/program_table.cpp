#include "backends/link/program_table.h"

#include <algorithm>

#include <fmt/format.h>

#include "backends/cpu/cycle_model.h"
#include "backends/link/launches.h"
#include "backends/plan/derived.h"
#include "backends/plan/uses.h"
#include "backends/runtime/memory.h"
#include "support/digest.h"

namespace halograd::backend {
namespace {

using Role = ir::Variable::Role;

static_assert(HALOGRAD_BOOL == static_cast<int>(boolean) && HALOGRAD_U32 == static_cast<int>(u32) &&
              HALOGRAD_F64 == static_cast<int>(f64) && HALOGRAD_AS_INT4 == static_cast<int>(FrozenType::Int4));
static_assert(HALOGRAD_PROGRESS == static_cast<int>(Role::Progress) &&
              HALOGRAD_CONSTANT == static_cast<int>(Role::Constant));

std::vector<halograd_axis_layout> axis_layouts(const Layout& layout, const Shape& shape) {
  std::vector<halograd_axis_layout> axes(shape.size());
  std::int64_t stride = 1;
  for (auto axis = layout.order.rbegin(); axis != layout.order.rend(); ++axis) {
    axes[*axis].stride = stride;
    stride *= axis == layout.order.rbegin() && layout.block > 0 ? layout.block : shape[*axis].capacity();
  }
  if (layout.block > 0) axes[layout.order.back()] = {stride, layout.block};
  return axes;
}

halograd_action_kind kind_of(const Action& action) {
  switch (action.kind) {
  case Action::Kind::Run: return HALOGRAD_RUN_STAGE;
  case Action::Kind::Loop: return HALOGRAD_LOOP;
  case Action::Kind::Copy: return HALOGRAD_COPY;
  case Action::Kind::Zero: return HALOGRAD_ZERO;
  case Action::Kind::AllGather: return HALOGRAD_ALL_GATHER;
  case Action::Kind::StartSum: return HALOGRAD_START_SUM;
  case Action::Kind::EndSum: return HALOGRAD_END_SUM;
  default:
    return action.check.position ? HALOGRAD_CHECK_INDEX
           : action.check.skips  ? HALOGRAD_SKIP_UNLESS_FINITE
                                 : HALOGRAD_CHECK_FINITE;
  }
}

/// Kernel texts include every layout, so plans with the same kernels in the same order agree on what they exchange.
std::uint64_t signature_of(const Plan& plan) {
  std::string all;
  for (const Kernel& kernel : plan.kernels) all += kernel.text();
  for (const EntryPlan& entry : plan.entries) {
    for (const Action& action : entry.actions)
      all += fmt::format("{} {} {};", fmt::underlying(action.kind), action.kernel, fmt::join(action.storage, ","));
  }
  return digest64(all);
}

/// A launch that takes over another's memory must wait for it. So on a GPU tensors keep their places for a few launches
/// longer, as far as the arena grows by at most `most_growth`.
Arena with_room_for_branches(const std::vector<Lifetime>& blocks, std::int64_t alignment, double most_growth) {
  Arena tight = plan_arena(blocks, alignment);
  const auto largest = static_cast<double>(blocks.empty() ? 0 : std::ranges::max(blocks, {}, &Lifetime::bytes).bytes);
  for (const double share : {1.0, 0.25, 0.01}) { // of the largest tensor's size, up to which one stays
    constexpr int launches = 2;
    std::vector<Lifetime> longer = blocks;
    for (Lifetime& block : longer)
      block.last += static_cast<double>(block.bytes) <= share * largest && block.last < INT32_MAX ? launches : 0;
    if (Arena loose = plan_arena(longer, alignment);
        static_cast<double>(loose.bytes) <= most_growth * static_cast<double>(tight.bytes))
      return loose;
  }
  return tight;
}

void cut_to_slices(std::vector<halograd_place>& places, const Kernel& kernel) {
  for (std::size_t i = 0; i < kernel.buffers.size(); ++i) {
    const std::int64_t bytes = kernel.buffers[i].elements * size_of(kernel.buffers[i].type);
    if (bytes < places[i].bytes) places[i].step = places[i].bytes = bytes;
  }
}

/// For each action, the first action of its concurrent group. Such a group is a fusion group, or else neighbouring
/// serial kernels that do not depend on each other and take long enough to be worth a thread each.
std::vector<int> concurrent_groups(const EntryPlan& plan, const std::vector<Kernel>& kernels,
                                   const std::vector<Code>& code) {
  const std::vector<Action>& actions = plan.actions;
  const auto is_serial = [&](const Action& action) {
    return action.kernel >= 0 && action.fusion_group < 0 && !action.is_in_loop && code[action.kernel].serial_cycles > 0;
  };
  std::vector<int> starts = iota_vector(0, std::ssize(actions));
  for (int first = 0, end = 0; first < std::ssize(actions); first = end = std::max(end, first + 1)) {
    Uses uses;
    double total = 0;
    double longest = 0;
    for (; end < std::ssize(actions) && is_serial(actions[end]); ++end) {
      const Uses own = uses_of(actions[end], plan, kernels);
      if (uses.conflicts(own)) break;
      uses.add(own);
      total += code[actions[end].kernel].serial_cycles;
      longest = std::max(longest, code[actions[end].kernel].serial_cycles);
    }
    while (end < std::ssize(actions) && actions[first].fusion_group >= 0 &&
           actions[end].fusion_group == actions[first].fusion_group)
      ++end;
    if (actions[first].fusion_group >= 0 || total - longest >= cpu::machine::worth_overlap)
      std::fill(starts.begin() + first, starts.begin() + end, first);
  }
  return starts;
}

/// A plan's action may be several of the runtime's, so a loop's body is counted anew.
void describe_loops(std::vector<halograd_action>& actions, const std::vector<int>& origins, const EntryPlan& plan) {
  for (int i = 0; i < std::ssize(actions); ++i) {
    if (actions[i].kind != HALOGRAD_LOOP) continue;
    const Action::Loop& loop = plan.actions[origins[i]].loop;
    const auto end = std::upper_bound(origins.begin(), origins.end(), origins[i] + loop.body) - origins.begin();
    actions[i].loop = {static_cast<int>(end) - i - 1, static_cast<std::int32_t>(loop.scale), loop.is_reversed ? 1 : 0};
    actions[i].tasks = static_cast<std::int32_t>(loop.turns);
    actions[i].parallel = loop.is_shared ? 1 : 0;
    if (loop.is_over_slices) actions[i].slice = static_cast<std::int32_t>(plan.entry.batch / loop.turns);
  }
}

void mark_concurrent_stages(std::vector<halograd_action>& actions, const std::vector<int>& origins,
                            const EntryPlan& plan, const std::vector<int>& starts) {
  for (std::size_t first = 0, i = 0; i < actions.size(); ++i) {
    if (starts[origins[i]] != starts[origins[first]]) first = i;
    const Action& origin = plan.actions[origins[i]];
    if (origin.fusion_group >= 0) actions[first].slice = static_cast<std::int32_t>(plan.entry.batch / origin.slices);
    if (origin.fusion_group >= 0 || origins[i] != origins[first])
      actions[first].together = static_cast<int>(i - first + 1);
  }
}

} // namespace

ProgramTable::ProgramTable(const Plan& plan, const std::vector<Code>& code, const Target& target,
                           const FindStage& find_stage, Launches launches)
    : target_(target), alignment_(target.gpu ? runtime::device_alignment : runtime::alignment),
      checks_(target.gpu ? std::optional(compile_checks(target)) : std::nullopt) {
  program_.table_version = HALOGRAD_TABLE_VERSION;
  program_.backend = !target.gpu ? &halograd_cpu : target.is_cuda() ? &halograd_cuda : &halograd_opencl;
  program_.name = keep(plan.name);
  program_.target = keep(target.halide);
  program_.most_threads = plan.is_bounded ? target.threads : 0;
  program_.ranks = plan.ranks;
  program_.signature = plan.ranks > 1 ? signature_of(plan) : 0;
  for (const Code& one : code) kernel_scratch_ = std::max(kernel_scratch_, runtime::aligned(one.scratch_bytes));
  add_variables(plan);
  std::vector<halograd_entry> entries;
  const bool shares_launches = target.gpu && launches == Launches::Shared;
  for (const EntryPlan& entry : plan.entries) {
    const auto shared = shares_launches ? std::optional(LaunchPlan(entry, plan.kernels, code, target)) : std::nullopt;
    entries.push_back(shared ? add_entry(shared->plan, shared->kernels, shared->code, {})
                             : add_entry(entry, plan.kernels, code, find_stage));
  }
  if (shares_launches) origins_.clear();
  program_.entry_count = static_cast<int>(entries.size());
  program_.entries = keep(std::move(entries));
  if (plan.entries.back().entry.name == derive_entry) program_.derive = program_.entry_count - 1;
}

std::int64_t ProgramTable::memory_bytes() const {
  std::int64_t bytes = program_.weights_bytes + program_.frozen_bytes + program_.progress_bytes + program_.arena_bytes +
                       target_.threads * program_.scratch_bytes;
  for (const ir::VariablePtr& literal : literals_) bytes += std::ssize(literal->data);
  return bytes;
}

halograd_tensor_info ProgramTable::describe(const std::string& name, DType type, const Shape& shape) {
  return {.name = keep(name),
          .type = static_cast<halograd_type>(type),
          .rank = static_cast<int>(shape.size()),
          .shape = keep(capacities(shape))};
}

void ProgramTable::add_variables(const Plan& plan) {
  std::vector<halograd_stored_tensor> tensors;
  std::vector<const void*> literal_data;
  std::set<const ir::Variable*> initialized;
  for (const ir::EntryPoint::Update& update : plan.entries.front().entry.updates)
    initialized.insert(update.variable.get());
  for (std::size_t i = 0; i < plan.variables.size(); ++i) {
    const ir::Variable& variable = *plan.variables[i];
    const std::int64_t bytes = element_count(variable.shape) * size_of(variable.type);
    if (variable.role == Role::Literal) {
      places_[&variable] = {HALOGRAD_IN_LITERAL, std::ssize(literals_), bytes};
      literals_.push_back(plan.variables[i]);
      literal_data.push_back(variable.data.data());
      continue;
    }
    // Small ones stay with the instance, so that an app can set them without a copy of the whole frozen block.
    constexpr std::int64_t smallest_shared = 16 << 10;
    const bool is_frozen = plan.frozen_variables.contains(&variable);
    const bool is_shared = is_frozen && variable.data.size() >= smallest_shared && !initialized.contains(&variable);
    const bool is_progress = variable.role == Role::Progress;
    std::int64_t& used = is_shared     ? program_.frozen_bytes
                         : is_progress ? program_.progress_bytes
                                       : program_.weights_bytes;
    places_[&variable] = {is_shared     ? HALOGRAD_IN_FROZEN
                          : is_progress ? HALOGRAD_IN_PROGRESS
                                        : HALOGRAD_IN_WEIGHTS,
                          used, bytes};
    used += runtime::aligned(bytes, alignment_);
    if (variable.role == Role::Derived) continue;
    stored_->push_back(plan.variables[i]);
    tensors.push_back({describe(variable.name, variable.type, variable.shape), places_[&variable],
                       keep(axis_layouts(plan.layouts[i], variable.shape)), 0, variable.data.size(), is_frozen ? 1 : 0,
                       0, plan.finite_variables.contains(&variable) ? 1 : 0});
    tensors.back().info.role = static_cast<halograd_role>(variable.role);
  }
  add_narrow_parameters(plan, tensors);
  program_.tensor_count = static_cast<int>(tensors.size()) - program_.part_count;
  program_.tensors = keep(std::move(tensors));
  program_.literals = keep(std::move(literal_data));
  program_.first_values.context = stored_.get();
  program_.first_values.read = [](const void* context, int tensor, std::int64_t offset, std::int64_t bytes, void* out) {
    const ir::Variable& variable = *(*static_cast<const std::vector<ir::VariablePtr>*>(context))[tensor];
    variable.data.read(offset, {static_cast<std::byte*>(out), static_cast<std::size_t>(bytes)});
  };
}

/// Puts each narrow parameter where its first part was, and its parts at the end.
void ProgramTable::add_narrow_parameters(const Plan& plan, std::vector<halograd_stored_tensor>& tensors) {
  const std::vector<halograd_stored_tensor> all = std::exchange(tensors, {});
  const std::vector<ir::VariablePtr> variables = std::exchange(*stored_, {});
  std::map<ir::VariablePtr, const ir::NarrowParameter*> wholes;
  for (const ir::NarrowParameter& narrow : plan.narrow_parameters) {
    wholes[narrow.parts[0]] = &narrow;
    program_.part_count += static_cast<int>(narrow.parts.size());
  }
  const auto visible = static_cast<int>(all.size() + wholes.size()) - program_.part_count;
  std::vector<std::size_t> parts;
  for (std::size_t i = 0; i < all.size();) {
    if (!wholes.contains(variables[i])) {
      tensors.push_back(all[i]);
      stored_->push_back(variables[i++]);
      continue;
    }
    const ir::NarrowParameter& narrow = *wholes.at(variables[i]);
    const ir::Variable& parameter = *narrow.parameter;
    tensors.push_back({.info = describe(parameter.name, f32, parameter.shape),
                       .layout = keep(axis_layouts(Layout::row_major(parameter.shape.size()), parameter.shape)),
                       .data_bytes = parameter.data.size(),
                       .is_frozen = 1,
                       .coding = static_cast<halograd_coding>(narrow.type),
                       .parts = visible + static_cast<int>(parts.size()) - static_cast<int>(tensors.size()),
                       .is_exact = narrow.is_exact ? 1 : 0});
    stored_->push_back(narrow.parameter);
    for (std::size_t part = 0; part < narrow.parts.size(); ++part) parts.push_back(i++);
  }
  for (const std::size_t i : parts) {
    tensors.push_back(all[i]);
    stored_->push_back(variables[i]);
  }
}

void ProgramTable::set_stage(halograd_action& action, const Code& code, const Code::Stage& stage,
                             const FindStage& find_stage) {
  action.stage = find_stage ? find_stage(stage.symbol) : nullptr;
  action.tasks = stage.tasks;
  action.parallel = stage.parallel ? 1 : 0;
  action.threads = stage.threads;
  action.shared_bytes = stage.shared_bytes;
  action.symbol = keep(stage.symbol);
  if (code.source) action.source = code.source->c_str();
  kept_.push_back(code.source);
}

halograd_entry ProgramTable::add_entry(const EntryPlan& plan, const std::vector<Kernel>& kernels,
                                       const std::vector<Code>& code, const FindStage& find_stage) {
  const ir::EntryPoint& entry = plan.entry;
  const std::vector<Lifetime> blocks = lifetimes(plan, kernels, code);
  const bool is_bounded = program_.most_threads > 0;
  const Arena arena = target_.is_cuda() ? with_room_for_branches(blocks, alignment_, is_bounded ? 1 : 1.15)
                                        : plan_arena(blocks, alignment_);
  program_.arena_bytes = std::max(program_.arena_bytes, arena.bytes);
  const std::vector<Lifetime> locals = lifetimes(plan, kernels, code, Home::Scratch);
  const Arena scratch = plan_arena(locals);
  program_.scratch_bytes = std::max(program_.scratch_bytes, kernel_scratch_ + scratch.bytes);
  const auto in_arena = [&](std::size_t number) {
    if (locals[number].bytes > 0)
      return halograd_place{HALOGRAD_IN_SCRATCH, kernel_scratch_ + scratch.offsets[number], locals[number].bytes};
    return halograd_place{HALOGRAD_IN_WORKSPACE, arena.offsets[number], blocks[number].bytes};
  };
  const auto place_of = [&](int number) {
    if (number < std::ssize(entry.inputs) && !checks_)
      return halograd_place{HALOGRAD_IN_INPUT, number, blocks[number].bytes};
    return plan.storage[number].variable ? places_.at(plan.storage[number].variable.get()) : in_arena(number);
  };
  const auto port = [&](const std::string& name, const ir::Node& node, std::size_t number) {
    std::vector<std::int64_t> named;
    for (const Dim& dim : node.shape) named.push_back(entry.length_number(dim));
    halograd_port result{describe(name, node.type, node.shape), in_arena(number), keep(named)};
    result.info.batched = entry.is_batched(node) ? 1 : 0;
    return result;
  };

  std::vector<halograd_action> actions;
  std::vector<int>& origins = origins_.emplace_back();
  const auto add_other = [&](halograd_action action, int origin) {
    if (checks_ && action.kind != HALOGRAD_LOOP)
      set_stage(action, *checks_, checks_->stages.at(action.kind - HALOGRAD_CHECK_INDEX), {});
    actions.push_back(action);
    origins.push_back(origin);
  };
  std::size_t next_partial = plan.storage.size();
  for (int number = 0; number < std::ssize(plan.actions); ++number) {
    const Action& action = plan.actions[number];
    const bool runs = action.kind == Action::Kind::Run;
    std::vector<halograd_place> places;
    for (const int used : action.storage) places.push_back(place_of(used));
    for (std::size_t i = 0; runs && i < places.size(); ++i)
      places[i].is_read_only = kernels[action.kernel].buffers[i].written ? 0 : 1;
    for (std::size_t i = 0; runs && i < code[action.kernel].partial_bytes.size(); ++i)
      places.push_back(in_arena(next_partial++));
    if (action.fusion_group >= 0) cut_to_slices(places, kernels[action.kernel]);
    halograd_action result{
        .kind = kind_of(action), .place_count = static_cast<int>(places.size()), .places = keep(places)};
    if (action.kind == Action::Kind::Check) {
      result.subject = keep(action.check.subject);
      result.inner_rank = static_cast<int>(action.check.inner_extents.size());
      result.inner_extents = keep(action.check.inner_extents);
    }
    if (action.kind == Action::Kind::AllGather && entry.is_batched(*plan.storage[action.storage[1]].node))
      result.slice = static_cast<std::int32_t>(entry.batch);
    if (!runs) add_other(result, number);
    for (std::size_t i = 0; runs && i < code[action.kernel].stages.size(); ++i) {
      set_stage(actions.emplace_back(result), code[action.kernel], code[action.kernel].stages[i], find_stage);
      origins.push_back(number);
    }
  }
  describe_loops(actions, origins, plan);
  if (!checks_) mark_concurrent_stages(actions, origins, plan, concurrent_groups(plan, kernels, code));
  const auto skip = std::ranges::find(actions, HALOGRAD_SKIP_UNLESS_FINITE, &halograd_action::kind);
  if (checks_ && skip != actions.end()) add_other({.kind = HALOGRAD_END_SKIP}, origins[skip - actions.begin()]);

  std::vector<halograd_port> inputs;
  std::vector<halograd_port> outputs;
  for (const ir::NodePtr& input : entry.inputs) inputs.push_back(port(input->name, *input, inputs.size()));
  for (const auto& [name, value] : entry.outputs) outputs.push_back(port(name, *value, plan.outputs[outputs.size()]));
  std::vector<halograd_length> lengths;
  const std::size_t first_length = inputs.size() + (entry.batch_count ? 1 : 0) + (entry.shard_range ? 1 : 0);
  for (const ir::NodePtr& axis : entry.lengths)
    lengths.push_back({keep(axis->name), axis->capacity, in_arena(first_length + lengths.size())});
  return {.name = keep(entry.name),
          .batch = entry.batch,
          .batch_count = entry.batch_count ? in_arena(inputs.size()) : halograd_place{},
          .input_count = static_cast<int>(inputs.size()),
          .inputs = keep(inputs),
          .output_count = static_cast<int>(outputs.size()),
          .outputs = keep(outputs),
          .action_count = static_cast<int>(actions.size()),
          .actions = keep(actions),
          .shard_range = entry.shard_range ? in_arena(inputs.size() + (entry.batch_count ? 1 : 0)) : halograd_place{},
          .length_count = static_cast<int>(lengths.size()),
          .lengths = keep(lengths)};
}

std::vector<Lifetime> lifetimes(const EntryPlan& plan, const std::vector<Kernel>& kernels,
                                const std::vector<Code>& code, Home home) {
  const bool locals = home == Home::Scratch;
  // Nothing is concurrent in scratch memory, since a thread's slice is at one stage at a time.
  const auto starts = locals ? iota_vector(0, std::ssize(plan.actions)) : concurrent_groups(plan, kernels, code);
  std::vector<Lifetime> all = storage_lifetimes(plan, starts, locals);
  for (int time = 0; time < std::ssize(plan.actions); ++time) {
    const Action& action = plan.actions[time];
    if (action.kind != Action::Kind::Run) continue;
    for (const std::int64_t bytes : code[action.kernel].partial_bytes)
      all.push_back({(action.fusion_group >= 0 || action.slices > 1) == locals ? bytes : 0, starts[time], time});
  }
  return all;
}

int first_stage_of(const EntryPlan& plan, const std::vector<int>& origins, int kernel) {
  const auto runs_it = [&](int origin) { return plan.actions[origin].kernel == kernel; };
  return static_cast<int>(std::ranges::find_if(origins, runs_it) - origins.begin());
}

} // namespace halograd::backend
