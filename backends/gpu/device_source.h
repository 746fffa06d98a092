#pragma once

#include "backends/code.h"
#include "backends/gpu/block.h"

namespace halograd::backend::gpu {

/// Changes with what `device_source` adds to Halide's own text, so that cached files are made again.
inline constexpr int source_revision = 2;

/// The stages as PTX or as OpenCL C, under the symbols in `code`. The texts for OpenCL can be joined.
std::string device_source(const std::vector<Stage>& stages, const Code& code, const Target& target);

} // namespace halograd::backend::gpu
