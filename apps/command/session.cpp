#include "apps/command/session.h"

#include <malloc.h>

#include <fmt/format.h>

#include "apps/trainer/batches.h"
#include "backends/link/compile.h"
#include "backends/plan/plan.h"
#include "backends/runtime/checkpoint/safetensors.h"
#include "dsl/step/step_data.h"
#include "support/adapter_names.h"
#include "support/process.h"

namespace halograd::command {
namespace {

ir::Program program_of(const Step& step, int ranks, const std::string& path) {
  try {
    return backend::shard(step.program(), ranks);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", path, error.what()));
  }
}

/// What a new run starts afresh: optimizer state, counters, rates, and scalars that the step changes as it goes.
bool belongs_to_run(const ir::Program& program, const halograd_tensor_info& tensor) {
  if (tensor.role != HALOGRAD_SCALAR) return tensor.role == HALOGRAD_PROGRESS;
  const std::string_view name = tensor.name;
  const auto assigns = [&](const ir::EntryPoint& entry) {
    return std::ranges::any_of(entry.updates, [&](const auto& update) { return update.variable->name == name; });
  };
  return name == "learning_rate" || name.ends_with(".learning_rate") || std::ranges::any_of(program.entries, assigns);
}

} // namespace

Session::Session(const SessionOptions& options, const std::string& path, Machine machine, Purpose purpose)
    : options(options), path(path), purpose(purpose), machine(std::move(machine)),
      source(load_source(options, path, purpose)), program(program_of(source.made.step, options.step.ranks, path)) {
  if (options.step.frozen_type.value_or(FrozenType::F32) != FrozenType::F32 && program.narrow_parameters.empty())
    warn("--frozen-type changes nothing, since no f32 matrix of 4,096 elements or more is frozen");
  std::set<std::string> axes;
  for (const ir::EntryPoint& entry : program.entries) {
    for (const ir::NodePtr& axis : entry.lengths) axes.insert(axis->name);
  }
  for (const auto& [name, length] : options.data.lengths) {
    if (!axes.contains(name))
      throw Error(fmt::format("{}: it has no axis '{}'; its named axes are [{}]", path, name, fmt::join(axes, ", ")));
  }
}

std::string Session::pick_entry(std::string_view preferred, std::string_view fallback) const {
  const bool has_preferred =
      std::any_of(program.entries.begin(), program.entries.end(), [&](const auto& e) { return e.name == preferred; });
  try {
    return program
        .entry(!options.entry.empty()              ? options.entry
               : has_preferred || fallback.empty() ? preferred
                                                   : fallback)
        .name;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}; choose one with --entry", path, error.what()));
  }
}

void Session::make_plan(const std::vector<std::string>& entries, const tuning::ScheduleFile& earlier) {
  const backend::PlanSchedules stored = stored_plan(earlier);
  plan = plan_with(entries, stored.empty() ? backend::PlanChooser() : backend::replay_plan(stored));
}

backend::Plan Session::plan_with(const std::vector<std::string>& entries, const backend::PlanChooser& choose) const {
  if (const std::optional<std::int64_t> limit = memory_limit())
    return backend::plan_within(program, machine.target, *limit, choose);
  return backend::make_plan(program, machine.target, machine.schedule_file ? std::vector<std::string>() : entries,
                            choose);
}

std::optional<std::int64_t> Session::memory_limit() const {
  if (!options.step.max_memory) return std::nullopt;
  return std::llround(std::min(*options.step.max_memory, 0x1p62));
}

void Session::forget_formulas() {
  Step bare(program.name);
  bare.data().variables = source.made.step.data().variables;
  source.made.step = bare;
  for (ir::EntryPoint& entry : program.entries) entry.replace_roots([](const ir::NodePtr&) { return nullptr; });
  for (backend::EntryPlan& own : plan.entries) own = {.entry = {.name = own.entry.name}};
}

std::unique_ptr<runtime::Instance> Session::instantiate(const backend::Executable& executable,
                                                        std::set<std::string>* loaded_names) const {
  malloc_trim(0); // what planning has freed would otherwise stay resident beside the step
  auto instance = std::make_unique<runtime::Instance>(
      executable.program(), halograd_options{.threads = machine.threads, .seed = options.seed, .ranks = ranks},
      runtime::Setup{.stands_in = true});
  instance->base_name = path;
  if (!options.weights.all().empty()) {
    runtime::LoadRules rules = options.weights.rules(checkpoint_match());
    rules.is_wanted = [&](const halograd_tensor_info& tensor) {
      return !options.weights.checkpoint.empty() || purpose == Purpose::Predicting || !belongs_to_run(program, tensor);
    };
    const runtime::Loaded loaded = load_checkpoint(*instance, options.weights.all(), rules);
    if (!loaded.report.empty()) fmt::print(stderr, "{}: loaded in part: {}\n", options.weights.last(), loaded.report);
    if (loaded_names != nullptr) *loaded_names = loaded.names;
  }
  if (options.step.settings.learning_rate) set_chosen_rate(*instance);
  return instance;
}

std::shared_ptr<const Session::Weights> Session::load_weights() const {
  const backend::Target host = resolve_machine({.threads = 1}).target;
  const auto weights = std::make_shared<Weights>();
  const ir::Program wide = program.narrow_parameters.empty() ? program : detail::resolve(source.made.step.data());
  weights->plan = backend::make_plan({wide.name, wide.variables, {wide.entry(ir::initialize_entry)}}, host);
  weights->instance = instantiate(
      weights->executable.emplace(weights->plan, host, default_schedules(weights->plan, host)), &weights->loaded);
  return weights;
}

void Session::take_weights_as_first_values() {
  if (options.weights.all().empty()) return;
  const std::shared_ptr<const Weights> weights = load_weights();
  detail::StepData& step = source.made.step.data();
  std::set<ir::VariablePtr> given;
  for (const halograd_stored_tensor& tensor : weights->instance->tensors()) {
    const std::string name = tensor.info.name;
    if (!weights->loaded.contains(name) && !name.ends_with(adapter::alpha)) continue;
    given.insert(step.by_name.at(name));
    step.by_name.at(name)->data = {tensor.place.bytes,
                                   [weights, &tensor](std::int64_t offset, std::span<std::byte> out) {
                                     const std::int64_t size = runtime::size_of(tensor.info.type);
                                     runtime::TensorStream(weights->instance->engine(), tensor)
                                         .read(offset / size, std::ssize(out) / size, out.data());
                                   }};
  }
  const auto is_given = [&](const detail::Write& write) { return given.contains(write.variable); };
  std::erase_if(step.entry(ir::initialize_entry).writes, is_given);
  program = program_of(source.made.step, options.step.ranks, path);
}

void Session::set_chosen_rate(runtime::Instance& instance) const {
  if (!source.settings.values.learning_rate || instance.find("learning_rate") == nullptr) return;
  const auto rate = static_cast<float>(*source.settings.values.learning_rate);
  instance.set("learning_rate", HALOGRAD_F32, &rate, 1);
}

tuning::StepTimer Session::timer(const backend::Executable& executable, std::string_view entry,
                                 data::Dataset& data) const {
  const int number = plan.entry_number(entry);
  const std::vector<data::Dataset::Batch> batches = data.full_batches();
  const auto instance = instantiate(executable);
  if (options.data.is_given() && trainer::run_batch(*instance, number, batches.front(), nullptr) < HALOGRAD_OK)
    throw Error(fmt::format("{}: {}", data_name(), instance->error()));
  return {*instance, number, machine.target.threads, batches};
}

void refuse_checkpoint(const std::string& output) try {
  if (std::filesystem::is_regular_file(output) &&
      runtime::SafetensorsFile(output).metadata.contains(runtime::checkpoint_version_key))
    throw Error(fmt::format("{}: the outputs would replace a checkpoint; name another file", output));
} catch (const RuntimeError&) { // it is not even safetensors
}

cost::CostModel load_cost_model(const std::string& path, int threads) {
  return cost::CostModel::load(
      path.empty() ? installation() / "share/halograd/cost.model" : std::filesystem::path(path), threads);
}

void warn_of_unknown_decisions(const cost::CostModel& cost_model, std::set<std::string> names) {
  std::erase_if(names, [&](const std::string& name) {
    return cost_model.vocabulary().find(cost::Part::Schedule, name) != nullptr;
  });
  if (names.empty()) return;
  warn("the model ignores decisions that it was never trained on: {}. 'model train --from' adds them",
       fmt::join(names, ", "));
}

} // namespace halograd::command
