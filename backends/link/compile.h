#pragma once

// The one route to machine code: an object file for each kernel. `halograd compile` archives the objects, and
// the other commands link and load them, so what is measured is what ships. For a GPU, the file is PTX or OpenCL C,
// which its driver compiles.

#include "backends/codegen/code.h"
#include "backends/link/schedule_space.h"
#include "backends/plan/plan.h"
#include "halograd/program_table.h"

namespace halograd::backend {

/// oneTBB counts cores, and knows nothing of a CPU quota. This keeps all of the process's parallel work within the
/// quota, or within `threads` if that is more.
void limit_compile_threads(int threads);

std::unique_ptr<Lowered> lower(const Kernel& kernel, const Schedule& schedule, const Target& target);
/// ".o", ".ptx" or ".cl".
std::string object_extension(const Target& target);

/// Writes the kernel's object into `folder`, unless one with the same content is there.
Code compile_kernel(const Kernel& kernel, const Schedule& schedule, const Target& target,
                    const std::filesystem::path& folder);

/// All of a plan's kernels, in parallel and through the cache.
std::vector<Code> compile_kernels(const Plan& plan, const std::vector<Schedule>& schedules, const Target& target);
/// The same, except that a GPU's kernels are left pending. Most of them run only as parts of shared launches.
std::vector<Code> prepare_kernels(const Plan& plan, const std::vector<Schedule>& schedules, const Target& target);
/// Compiles those that are pending.
std::vector<Code> compiled(std::vector<Code> code, const Target& target);
Code compile_through_cache(const Lowered& lowered, const Target& target);
/// The kernels that make a GPU's checks, through the same cache.
Code compile_checks(const Target& target);
std::vector<Schedule> default_schedules(const Plan& plan, const Target& target);

/// Writes an archive with an index of symbols, for any system's linker. It needs no tool.
void archive_objects(const std::vector<std::string>& objects, const Target& target,
                     const std::filesystem::path& archive);

/// Does nothing for a GPU's code, which needs no linking.
void link_shared(const std::vector<Code>& code, const Target& target, const std::filesystem::path& library);

// Keeping a step within a number of bytes: its weights, optimizer state, constants, arena and threads' scratch.

/// The plan with the least estimated work that fits under default schedules. It recomputes ever more tensors in the
/// usual plan, and in those with smaller blocks, with fewer derived tensors, without Winograd's method and with loops
/// in segments. The plans that are tried do not depend on the limit, so the smallest size, which the Error names, is
/// one that succeeds. If none fits under the decisions of `choose`, it tries the preferred ones.
Plan plan_within(const ir::Program& program, const Target& target, std::int64_t limit, const PlanChooser& choose = {});

/// Until the plan fits, resets kernels to their default schedules, those with the most extra memory first, and then
/// turns packing off. Returns how many kernels lost a schedule that was not their default.
int keep_within(const Plan& plan, std::vector<Schedule>& schedules, const Target& target, std::int64_t limit);

} // namespace halograd::backend
