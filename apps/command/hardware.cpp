#include "autotuner/hardware/hardware.h"

#include "apps/command/commands.h"
#include "autotuner/measure/runner_pool.h"
#include "backends/export/library.h"
#include "backends/link/compile.h"
#include "halograd/error.h"
#include "support/files.h"

namespace halograd::command {
namespace {

struct HardwareOptions {
  MachineOptions machine;
  std::string output;
};

tuning::Hardware this_machine(const HardwareOptions& options) {
  const backend::Target target = backend::make_target(options.machine.target, options.machine.threads);
  if (target.gpu && !target.runs_here) throw Error(target.obstacle);
  if (!target.runs_here)
    fmt::print(stderr, "This processor cannot run code for {}, so its speed was not measured.\n", target.halide);
  return {target, tuning::probe_hardware(target)};
}

void hardware(const HardwareOptions& options, Result& result) {
  if (!options.output.empty()) check_writable(options.output);
  result.text = tuning::hardware_text(
      options.machine.runners.empty()
          ? this_machine(options)
          : tuning::RunnerPool(options.machine.runners, options.machine.target).hardware(options.machine.threads));
  result.json = nlohmann::json::parse(result.text);
  if (!options.output.empty()) write_file(options.output, result.text);
}

void runner(const HardwareOptions& options, Result& result) {
  check_writable(options.output);
  backend::limit_compile_threads(0);
  const backend::Target target = backend::make_target(options.machine.target);
  write_runner(target, threading_of(options.machine), options.output);
  result.json = {{"files", {options.output}}};
  result.line("{}: copy it to the machine as halograd-runner, and name it there in --runner", options.output);
}

} // namespace

void declare_hardware(Flags& flags) {
  HardwareOptions& options = flags.runs(hardware);
  add_target(flags, options.machine);
  flags.output("-o,--output,--out", options.output, "The file to write, which --hardware takes");
  add_runners(flags, options.machine, "Describe the machine that this shell command reaches, such as 'ssh board'");
}

void declare_runner(Flags& flags) {
  HardwareOptions& options = flags.runs(runner);
  flags.text("--target", options.machine.target, "A Halide target such as arm-64-linux")->capture_default_str();
  flags.output("-o,--output", options.output, "The program to write")->required();
  add_single_threaded(flags, options.machine);
  add_own_threads(flags, options.machine);
}

} // namespace halograd::command
