#include "backends/link/executable.h"

#include <fmt/core.h>

#include "halograd/error.h"
#include "support/process.h"

namespace halograd::backend {
namespace {

ProgramTable make_table(const Plan& plan, const Target& target, const std::vector<LoadedCode>& kernels,
                        ProgramTable::Launches launches) {
  std::vector<Code> code;
  std::map<std::string, halograd_stage> stages;
  for (const auto& [one, library] : kernels) {
    code.push_back(one);
    if (!library) continue;
    for (const Code::Stage& stage : one.stages) {
      if ((stages[stage.symbol] = library->find(stage.symbol)) == nullptr)
        throw InternalError(fmt::format("{} lacks {}", one.object.string(), stage.symbol));
    }
  }
  if (target.gpu) return {plan, code, target, {}, launches};
  return {plan, code, target, [&](const std::string& symbol) { return stages.at(symbol); }};
}

} // namespace

std::vector<LoadedCode> load(const std::vector<Code>& code, const Target& target) {
  if (!target.runs_here) throw Error(target.obstacle);
  std::shared_ptr<const SharedLibrary> library;
  if (!code.empty() && !target.gpu) {
    const TemporaryFolder folder;
    link_shared(code, target, folder.path() / "kernels.so");
    library = std::make_shared<const SharedLibrary>(folder.path() / "kernels.so");
  }
  std::vector<LoadedCode> loaded;
  for (const Code& one : code) loaded.push_back({one, library});
  return loaded;
}

Executable::Executable(const Plan& plan, const Target& target, std::vector<LoadedCode> kernels,
                       ProgramTable::Launches launches)
    : plan_(plan), kernels_(std::move(kernels)), table_(make_table(plan, target, kernels_, launches)),
      is_apart_(!target.gpu || launches == ProgramTable::Launches::Apart) {}

const Executable& Executable::apart() const {
  if (is_apart_) return *this;
  if (apart_) return *apart_;
  std::vector<Code> code;
  std::ranges::transform(kernels_, std::back_inserter(code), &LoadedCode::code);
  apart_ = std::make_shared<Executable>(plan_, table_.target(), load(compiled(code, table_.target()), table_.target()),
                                        ProgramTable::Launches::Apart);
  return *apart_;
}

Executable::Executable(const Plan& plan, const Target& target, const std::vector<Schedule>& schedules)
    : Executable(plan, target, load(prepare_kernels(plan, schedules, target), target)) {}

} // namespace halograd::backend
