#pragma once

// The code for each form of mapping, and its text for the driver. With a split, the kernel is its `first_half`.

#include "backends/codegen/code.h"
#include "backends/gpu/block.h"
#include "backends/gpu/mapping.h"

namespace halograd::backend::gpu {

Stage direct_stage(const KernelAnalysis& analysis, const Mapping& mapping);
Stage staged_stage(const KernelAnalysis& analysis, const Product& product, const Mapping& mapping);
Stage scatter_stage(const KernelAnalysis& analysis, const Mapping& mapping);
/// The stages' work buffers follow the kernel's own.
std::vector<Stage> unique_stages(const Kernel& kernel, const Mapping& mapping);
/// One for each of the runtime's actions from HALOGRAD_CHECK_INDEX on.
std::vector<Stage> check_stages();

/// Changes with what `device_source` adds to Halide's own text, so that cached files are made again.
inline constexpr int source_revision = 2;

/// The stages as PTX or as OpenCL C, under the symbols in `code`. The texts for OpenCL can be joined.
std::string device_source(const std::vector<Stage>& stages, const Code& code, const Target& target);

/// The iterations of the reduction's loop that fall to part `split` of it, up to the last live point.
inline Interval own_trips(const Block& block, const KernelAnalysis& analysis, const Mapping& mapping,
                          const HExpr& split) {
  const HExpr end = block.live_end(analysis.reduced);
  const HExpr live = as_int(quotient(hl::simplify(end + (mapping.stride() - 1)), mapping.stride()));
  const HExpr each = int32(trips(analysis, mapping));
  const bool is_even =
      trips(analysis, mapping) * mapping.split * mapping.stride() < analysis.reduced.points + mapping.stride();
  const HExpr first = split * each;
  return {first, first + (is_even && hl::is_const(end) ? each : Halide::clamp(live - first, 0, each))};
}

} // namespace halograd::backend::gpu
