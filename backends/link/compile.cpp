#include "backends/link/compile.h"

#include <climits>
#include <set>

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>

#include "backends/cpu/space.h"
#include "backends/gpu/space.h"
#include "backends/link/cache.h"
#include "backends/link/toolchain.h"
#include "backends/runtime/host/team.h"
#include "support/files.h"

namespace halograd::backend {
namespace {

namespace fs = std::filesystem;

std::string object_bytes(const Lowered& lowered) {
  const TemporaryFolder work;
  lowered.write_object(work.path() / "kernel.o");
  return read_file(work.path() / "kernel.o");
}

std::string object_name(const Lowered& lowered, const Target& target) {
  return lowered.code().digest + object_extension(target);
}

Code code_in(const fs::path& object, const Lowered& lowered, const Target& target) {
  Code code = lowered.code();
  code.object = object;
  if (target.gpu) code.source = std::make_shared<const std::string>(read_file(object));
  return code;
}

} // namespace

Code compile_through_cache(const Lowered& lowered, const Target& target) {
  return code_in(cached_file(object_name(lowered, target), [&] { return object_bytes(lowered); }), lowered, target);
}

void limit_compile_threads(int threads) {
  const int most = std::max(runtime::usable_threads(0), runtime::usable_threads(threads));
  if (most == runtime::usable_threads(INT_MAX)) return;
  static const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, most);
}

std::unique_ptr<Lowered> lower(const Kernel& kernel, const Schedule& schedule, const Target& target) {
  return target.gpu ? gpu::lower(kernel, schedule, target) : cpu::lower(kernel, schedule, target);
}

std::string object_extension(const Target& target) { return !target.gpu ? ".o" : target.is_cuda() ? ".ptx" : ".cl"; }

Code compile_kernel(const Kernel& kernel, const Schedule& schedule, const Target& target, const fs::path& folder) {
  const std::unique_ptr<Lowered> lowered = lower(kernel, schedule, target);
  const fs::path object = folder / object_name(*lowered, target);
  if (!fs::exists(object)) write_file(object, object_bytes(*lowered));
  return code_in(object, *lowered, target);
}

Code compile_checks(const Target& target) {
  Code code = compile_through_cache(*gpu::lower_checks(target), target);
  trim_cache();
  return code;
}

std::vector<Code> compile_kernels(const Plan& plan, const std::vector<Schedule>& schedules, const Target& target) {
  std::vector<Code> code(plan.kernels.size());
  tbb::parallel_for(std::size_t{0}, code.size(), [&](std::size_t i) {
    code[i] = compile_through_cache(*lower(plan.kernels[i], schedules.at(i), target), target);
  });
  trim_cache();
  return code;
}

std::vector<Code> prepare_kernels(const Plan& plan, const std::vector<Schedule>& schedules, const Target& target) {
  if (!target.gpu) return compile_kernels(plan, schedules, target);
  std::vector<Code> code(plan.kernels.size());
  tbb::parallel_for(std::size_t{0}, code.size(), [&](std::size_t i) {
    const std::shared_ptr<const Lowered> lowered = lower(plan.kernels[i], schedules.at(i), target);
    code[i] = lowered->code();
    code[i].pending = lowered;
  });
  return code;
}

std::vector<Code> compiled(std::vector<Code> code, const Target& target) {
  tbb::parallel_for(std::size_t{0}, code.size(), [&](std::size_t i) {
    if (code[i].pending) code[i] = compile_through_cache(*code[i].pending, target);
  });
  return code;
}

std::vector<Schedule> default_schedules(const Plan& plan, const Target& target) {
  std::vector<Schedule> schedules;
  schedules.reserve(plan.kernels.size());
  for (const Kernel& kernel : plan.kernels) schedules.push_back(default_schedule(kernel, target));
  return schedules;
}

void link_shared(const std::vector<Code>& code, const Target& target, const fs::path& library) {
  if (code.front().source || code.front().pending) return;
  std::vector<std::string> command = {"-shared", "-nostartfiles", "-o", library.string()};
  std::set<std::string> linked;
  for (const Code& one : code) {
    if (linked.insert(one.digest).second) command.push_back(one.object.string());
  }
  command.emplace_back("-lm");
  run_tool(Tool::C, target, command);
}

} // namespace halograd::backend
