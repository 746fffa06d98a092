#include "backends/gpu/resources.h"

#include <oneapi/tbb/parallel_for.h>

#include "halograd/error.h"
#include "support/process.h"

namespace halograd::backend::gpu {
namespace {

std::string run_ptxas(const std::vector<std::string>& arguments) {
  std::vector<std::string> command = tool_command("PTXAS", "ptxas");
  command.insert(command.end(), arguments.begin(), arguments.end());
  return run_tool(command);
}

/// The number before `unit`, in the report on a kernel.
int figure(const std::string& report, const std::string& symbol, const char* unit) {
  const std::size_t end = report.find(unit, report.find("Function properties for " + symbol + "\n"));
  if (end == std::string::npos) throw Error("ptxas gives no figures for " + symbol + ":\n" + report);
  return std::stoi(report.substr(report.rfind(' ', end - 1), 16));
}

} // namespace

bool has_ptxas() try { return !run_ptxas({"--version"}).empty(); } catch (const Error&) {
  return false;
}

std::string architecture_of(const Target& target) {
  return "sm_" + std::to_string(std::max(target.gpu.value().capability, target.cuda_capability()));
}

std::vector<Resources> assemble(const Code& code, const std::string& architecture) {
  const TemporaryFolder work;
  const std::string report = run_ptxas({"-v", "--gpu-name", architecture, code.object, "-o", work.path() / "cubin"});
  std::vector<Resources> all;
  all.reserve(code.stages.size());
  for (const Code::Stage& stage : code.stages)
    all.push_back(
        {figure(report, stage.symbol, " registers"), figure(report, stage.symbol, " bytes spill stores"), true});
  return all;
}

std::vector<std::vector<Resources>> resources_of(const std::vector<Code>& code, const Target& target) {
  const bool can_assemble = target.is_cuda() && has_ptxas();

  std::vector<std::vector<Resources>> all(code.size());
  tbb::parallel_for(std::size_t{0}, code.size(), [&](std::size_t i) {
    try {
      if (can_assemble && code[i].source) all[i] = assemble(code[i], architecture_of(target));
    } catch (const Error&) { // each toolkit knows only some architectures
    }
    for (std::size_t stage = all[i].size(); stage < code[i].stages.size(); ++stage)
      all[i].push_back({code[i].stages[stage].registers});
  });
  return all;
}

} // namespace halograd::backend::gpu
