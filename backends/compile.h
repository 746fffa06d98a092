#pragma once

// The one route to machine code: an object file for each kernel. `halograd compile` archives the objects, and
// the other commands link and load them, so what is measured is what ships.

#include "backends/cpu/lower.h"
#include "backends/plan.h"
#include "halograd/program_table.h"

namespace halograd::backend {

/// Writes the kernel's object into `folder`, unless one with the same content is there.
Code compile_kernel(const Kernel& kernel, const Schedule& schedule, const Target& target,
                    const std::filesystem::path& folder);

/// All of a plan's kernels, in parallel and through the cache: HALOGRAD_CACHE, or halograd/objects in the
/// user's cache folder.
std::vector<Code> compile_kernels(const Plan& plan, const std::vector<Schedule>& schedules, const Target& target);
std::vector<Schedule> default_schedules(const Plan& plan, const Target& target);

void link_shared(const std::vector<Code>& code, const std::filesystem::path& library);

} // namespace halograd::backend
