#pragma once

// The code for each form of mapping, and its text for the driver. With a split, the kernel is its `first_half`.

#include "backends/codegen/code.h"
#include "backends/gpu/block.h"
#include "backends/gpu/piece.h"

namespace halograd::backend::gpu {

/// With `shuffles`, the threads of a warp combine their results without shared memory.
Stage direct_stage(const KernelAnalysis& analysis, const Mapping& mapping, bool shuffles);
Stage warp_tile_stage(const KernelAnalysis& analysis, const Product& product, const Mapping& mapping);
/// Unless it `skips_dead` points, its loop is as long as it would be at the axes' capacities.
Stage staged_stage(const KernelAnalysis& analysis, const Product& product, const Mapping& mapping, bool skips_dead);
Stage scatter_stage(const KernelAnalysis& analysis, const Mapping& mapping);
/// The stages' work buffers follow the kernel's own.
std::vector<Stage> unique_stages(const Kernel& kernel, const Mapping& mapping);
/// One for each of the runtime's actions from HALOGRAD_CHECK_INDEX on.
std::vector<Stage> check_stages();

/// The launches of a kernel whose reduction is not split. Only a unique has several.
std::vector<Stage> stages_of(const Piece& piece, const Kernel& kernel, const Target& target);

/// Code in which each stage is a launch. Its first `own_buffers` buffers are those of its kernel. `exact` is digested
/// too, since Halide prints floats rounded.
std::unique_ptr<Lowered> lowered_stages(std::vector<Stage> stages, std::size_t own_buffers, const std::string& exact,
                                        const Target& target,
                                        const std::vector<std::shared_ptr<const Piece>>& pieces = {});

/// Changes with what `device_source` adds to Halide's own text, so that cached files are made again.
inline constexpr int source_revision = 4;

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
