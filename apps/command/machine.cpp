#include "apps/command/machine.h"

#include "backends/runtime/host/team.h"
#include "backends/target/platform.h"
#include "halograd/error.h"

namespace halograd::command {
namespace {

/// The file's machine, with the instruction sets of --target if that names any, and the count of --threads if given.
tuning::Hardware as_flags_say(tuning::Hardware hardware, const MachineOptions& options) {
  const std::string filed = hardware.target.halide;
  if (options.takes_any_system) hardware.target.halide = backend::on_linux(filed);
  if (options.target != "host") {
    const backend::Target wanted = backend::make_target(options.target);
    if (wanted.halide.substr(0, 3) != filed.substr(0, 3) || wanted.is_cuda() != hardware.target.is_cuda() ||
        wanted.gpu.has_value() != hardware.target.gpu.has_value())
      throw Error(fmt::format("{} describes {}, which is no processor for {}", options.hardware, filed, wanted.halide));
    const bool names_sets = wanted.gpu || !wanted.features.empty();
    hardware.target.halide =
        names_sets ? wanted.halide : backend::on_system_of(backend::on_linux(filed), wanted.halide);
    for (const cost::Field& own : names_sets && !wanted.gpu ? tuning::describe_hardware(wanted) : cost::Fields()) {
      const auto field = std::ranges::find(hardware.fields, own.name, &cost::Field::name);
      if (field != hardware.fields.end() && (own.name == "isa" || own.name == "lanes" || own.name == "registers"))
        *field = own;
    }
  }
  for (cost::Field& field : hardware.fields) {
    if (field.name == "threads" && options.threads > 0 && !hardware.target.gpu)
      field.value = static_cast<double>(options.threads);
  }
  if (options.threads == 0 && hardware.target.halide == filed) return hardware;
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

std::optional<tuning::Hardware> described_hardware(const MachineOptions& options, Machine& machine) {
  if (machine.runners) return tuning::as_filed_in(options.database, machine.runners->hardware(options.threads));
  if (!options.hardware.empty()) {
    const tuning::Hardware read = tuning::read_hardware(options.hardware);
    if (options.target == "host") machine.named = read.target.halide;
    return tuning::as_filed_in(options.database, as_flags_say(read, options));
  }
  if (!machine.schedule_file) return tuning::remembered_gpu(options.database, named_target(options));
  if (options.threads == 0 && options.cores_of_rank > 0) {
    if (auto for_rank = machine.schedule_file->machine(options.target, options.cores_of_rank)) return for_rank;
  }
  return machine.schedule_file->machine(options.target, options.threads);
}

} // namespace

Machine resolve_machine(MachineOptions options) {
  Machine machine{.named = options.target};
  if (options.takes_any_system && backend::on_linux(options.target) != options.target)
    options.target = backend::on_linux(backend::make_target(options.target).halide);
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

backend::Threading threading_of(const MachineOptions& options) {
  return options.single_threaded ? backend::Threading::None
         : options.own_threads   ? backend::Threading::Own
                                 : backend::Threading::OneTbb;
}

backend::Target Machine::shipped_target() const {
  backend::Target shipped = target;
  shipped.halide = backend::on_system_of(target.halide, named);
  return shipped;
}

tuning::Hardware Machine::hardware(const tuning::Database& database) const {
  return {target, description ? *description : database.machine().value_or(tuning::describe_hardware(target))};
}

void Machine::check_can_measure(std::string_view advice) const {
  if (!tuning::can_measure(target))
    throw Error(fmt::format("{}, so nothing can be measured for it here{}", obstacle, advice));
}

} // namespace halograd::command
