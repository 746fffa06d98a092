#include "apps/command/session.h"

#include <fmt/format.h>

#include "apps/command/batches.h"
#include "apps/command/chosen_schedules.h"
#include "apps/command/machine.h"
#include "backends/memory_limit.h"
#include "backends/plan/shard.h"
#include "backends/process.h"
#include "backends/runtime/checkpoint.h"
#include "backends/runtime/team.h"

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

Session::Session(const Options& options, const std::string& path, Purpose purpose,
                 const std::optional<tuning::Hardware>& machine)
    : options(options), path(path), purpose(purpose),
      schedule_file(options.schedules.empty() ? std::nullopt : std::optional(tuning::ScheduleFile(options.schedules))),
      described(machine ? machine : described_machine(options, schedule_file)),
      target(described ? described->target : named_target(options)), source(load_source(options, path, purpose)),
      program(program_of(source.made.step, options.ranks, path)) {
  if (options.winograd != "auto")
    target.winograd = options.winograd == "never" ? backend::Winograd::Never : backend::Winograd::Always;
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

void Session::make_plan(const std::vector<std::string>& entries) {
  const std::optional<std::int64_t> limit = memory_limit();
  plan = limit ? backend::plan_within(program, target, *limit)
               : backend::make_plan(program, target, schedule_file ? std::vector<std::string>() : entries);
}

std::optional<std::int64_t> Session::memory_limit() const {
  if (!options.max_memory) return std::nullopt;
  return std::llround(std::min(*options.max_memory, 0x1p62));
}

int Session::threads() const {
  if (options.threads > 0) return target.threads;
  return std::min(target.threads, runtime::usable_threads(options.share_of_cores));
}

tuning::Hardware Session::hardware(const tuning::Database& database) const {
  if (described) return *described;
  return {target, database.machine().value_or(tuning::describe_hardware(target))};
}

void Session::check_can_measure(std::string_view advice) const {
  if (tuning::can_measure(target)) return;
  throw Error(fmt::format("{}, so nothing can be measured for it here{}",
                          options.hardware.empty() || target.at_hand
                              ? target.obstacle
                              : fmt::format("{} describes another machine", options.hardware),
                          advice));
}

std::vector<backend::Schedule> Session::schedules() const { return choose_schedules(*this).schedules; }

std::unique_ptr<runtime::Instance> Session::instantiate(const backend::Executable& executable,
                                                        std::set<std::string>* loaded_names) const {
  auto instance = std::make_unique<runtime::Instance>(
      executable.program(), halograd_options{.threads = threads(), .seed = options.seed, .ranks = ranks},
      runtime::Setup{.stands_in = true});
  if (!options.weights.empty()) {
    const auto wanted = [&](const halograd_tensor_info& tensor) {
      return options.goes_on || purpose == Purpose::Predicting || !belongs_to_run(program, tensor);
    };
    const runtime::Loaded loaded = load_checkpoint(
        *instance, options.weights, options.partial ? runtime::Match::Partial : checkpoint_match(), wanted);
    if (!loaded.report.empty()) fmt::print(stderr, "{}: loaded in part: {}\n", options.weights, loaded.report);
    if (loaded_names != nullptr) *loaded_names = loaded.names;
  }
  if (options.learning_rate) set_chosen_rate(*instance);
  return instance;
}

void Session::set_chosen_rate(runtime::Instance& instance) const {
  if (!source.settings.values.learning_rate || instance.find("learning_rate") == nullptr) return;
  const auto rate = static_cast<float>(*source.settings.values.learning_rate);
  instance.set("learning_rate", HALOGRAD_F32, &rate, 1);
}

tuning::StepTimer Session::timer(const backend::Executable& executable, std::string_view entry,
                                 tuning::Dataset& data) const {
  const int number = plan.entry_number(entry);
  const std::vector<tuning::Dataset::Batch> batches = data.full_batches();
  const auto instance = instantiate(executable);
  if (options.has_data() && run_batch(*instance, number, batches.front(), nullptr) < HALOGRAD_OK)
    throw Error(fmt::format("{}: {}", data_name(), instance->error()));
  return {*instance, number, target.threads, batches};
}

cost::Model load_model(const Options& options, int threads) {
  return cost::Model::load(options.model.empty() ? backend::installation() / "share/halograd/cost.model"
                                                 : std::filesystem::path(options.model),
                           threads);
}

void warn_of_unknown_decisions(const cost::Model& model, std::set<std::string> names) {
  std::erase_if(
      names, [&](const std::string& name) { return model.vocabulary().find(cost::Part::Schedule, name) != nullptr; });
  if (names.empty()) return;
  fmt::print(stderr,
             "warning: the model ignores decisions that it was never trained on: {}. 'model train --from' adds them\n",
             fmt::join(names, ", "));
}

} // namespace halograd::command
