#include "apps/command/machine.h"

#include "backends/runtime/host/team.h"

namespace halograd::command {
namespace {

tuning::Hardware with_one_thread(tuning::Hardware hardware) {
  for (cost::Field& field : hardware.fields) {
    if (field.name == "threads") field.value = 1.0;
  }
  return tuning::parse_hardware(tuning::hardware_text(hardware));
}

backend::Target named_target(const MachineOptions& options) {
  backend::Target target =
      backend::make_target(options.target, options.threads > 0 ? options.threads : options.cores_of_rank);
  // The cores of the machine that builds an app must not limit the app's threads.
  if (options.is_for_shipping && options.target != "host" && options.threads > 0 && !target.gpu)
    target.threads = options.threads;
  return target;
}

std::optional<tuning::Hardware> described_hardware(const MachineOptions& options, const Machine& machine) {
  if (machine.runners) return tuning::as_filed_in(options.database, machine.runners->hardware(options.threads));
  if (!options.hardware.empty()) {
    const tuning::Hardware read = tuning::read_hardware(options.hardware);
    return tuning::as_filed_in(options.database, options.single_threaded ? with_one_thread(read) : read);
  }
  if (!machine.schedule_file) return tuning::remembered_gpu(options.database, named_target(options));
  if (options.threads == 0 && options.cores_of_rank > 0) {
    if (auto for_rank = machine.schedule_file->machine(options.target, options.cores_of_rank)) return for_rank;
  }
  return machine.schedule_file->machine(options.target, options.threads);
}

} // namespace

Machine resolve_machine(const MachineOptions& options) {
  Machine machine{};
  if (!options.schedules.empty()) machine.schedule_file.emplace(options.schedules);
  if (!options.runners.empty()) machine.runners = std::make_shared<tuning::RunnerPool>(options.runners, options.target);
  const std::optional<tuning::Hardware> described = described_hardware(options, machine);
  if (described) machine.description = described->fields;
  backend::Target& target = machine.target = described ? described->target : named_target(options);
  if (options.winograd != "auto")
    target.winograd = options.winograd == "never" ? backend::Winograd::Never : backend::Winograd::Always;
  for (const backend::Precision narrow : {backend::Precision::BF16, backend::Precision::TF32}) {
    if (options.precision == name_of(narrow)) target.precision = narrow;
  }
  machine.threads =
      options.threads > 0 ? target.threads : std::min(target.threads, runtime::usable_threads(options.cores_of_rank));
  machine.obstacle =
      options.hardware.empty() || target.at_hand ? target.obstacle : options.hardware + " describes another machine";
  return machine;
}

tuning::Hardware Machine::hardware(const tuning::Database& database) const {
  return {target, description ? *description : database.machine().value_or(tuning::describe_hardware(target))};
}

void Machine::check_can_measure(std::string_view advice) const {
  if (!tuning::can_measure(target))
    throw Error(fmt::format("{}, so nothing can be measured for it here{}", obstacle, advice));
}

} // namespace halograd::command
