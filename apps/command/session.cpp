#include "apps/command/session.h"

#include <unistd.h>

#include <fmt/format.h>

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

std::unique_ptr<runtime::Instance> Session::instantiate(const backend::Executable& executable) const {
  auto instance = std::make_unique<runtime::Instance>(
      executable.program(), halograd_options{.threads = threads(), .seed = options.seed, .ranks = ranks},
      runtime::Setup{.stands_in = true});
  if (!options.weights.empty()) {
    const std::string report =
        load_checkpoint(*instance, options.weights, options.partial ? runtime::Match::Partial : checkpoint_match());
    if (!report.empty()) fmt::print(stderr, "{}: loaded in part: {}\n", options.weights, report);
  }
  // The weights may have brought a rate of their own, which stays only for a step file and without those flags.
  const std::optional<double> chosen = source.settings.values.learning_rate;
  if ((source.model || options.learning_rate || !options.optimizer.empty()) && chosen &&
      instance->find("learning_rate") != nullptr) {
    const auto rate = static_cast<float>(*chosen);
    instance->set("learning_rate", HALOGRAD_F32, &rate, 1);
  }
  return instance;
}

tuning::StepTimer Session::timer(const backend::Executable& executable, std::string_view entry,
                                 tuning::Dataset& data) const {
  const int number = plan.entry_number(entry);
  const std::vector<tuning::Dataset::Batch> batches = data.full_batches();
  const auto instance = instantiate(executable);
  if (options.has_data())
    run_batch(*instance, number, batches.front(), nullptr, [&](std::int64_t) { return data_name(); });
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

void make_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw Error(fmt::format("{}: cannot make this folder: {}", path, error.message()));
}

bool run_batch(runtime::Instance& instance, int entry, const tuning::Dataset::Batch& batch, void* const* outputs,
               const std::function<std::string(std::int64_t)>& context) {
  halograd_status status = instance.run(entry, batch.inputs.data(), batch.examples, outputs);
  if (status == HALOGRAD_OK) status = instance.wait();
  if (status >= HALOGRAD_OK) return status == HALOGRAD_OK;
  if (status == HALOGRAD_INCOMPATIBLE) throw Error(instance.error()); // the ranks differ, whatever the data
  // Ranks count the rows of their whole batch.
  const bool in_a_row =
      status == HALOGRAD_BAD_INDEX && (instance.failed_row() < batch.examples || instance.program().ranks > 1);
  throw Error(fmt::format("{}: {}", context(in_a_row ? instance.failed_row() : -1), instance.error()));
}

void check_writable(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  const int error = std::filesystem::is_directory(path) ? EISDIR : access(folder.c_str(), W_OK | X_OK) != 0 ? errno : 0;
  if (error != 0) throw Error(fmt::format("{}: cannot write: {}", path, std::generic_category().message(error)));
}

} // namespace halograd::command
