#pragma once

#include "backends/cpu/tiling.h"
#include "backends/schedule.h"

namespace halograd::backend::cpu {

/// The CPU schedule space: asks for each decision, offering only what is legal after those before it.
Tiling decide(const Kernel& kernel, const Target& target, const Chooser& choose);

/// The tiling that a schedule from `make_schedule` stands for.
Tiling tiling_of(const Kernel& kernel, const Target& target, const Schedule& schedule);

} // namespace halograd::backend::cpu
