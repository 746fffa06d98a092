#pragma once

#include "backends/codegen/code.h"

namespace halograd::backend::gpu {

/// What a thread of one launch uses.
struct Resources {
  int registers = 0;
  int spilled_bytes = 0;
  bool assembled = false; ///< the figures are those of ptxas, and not estimates
};

/// Whether the toolkit's assembler runs: PTXAS, or else ptxas on the PATH.
bool has_ptxas();
/// That of the target's own GPU, such as "sm_90", or if none is known the oldest that its code runs on.
std::string architecture_of(const Target& target);
/// For each stage, what ptxas makes of it for an architecture such as "sm_80". Throws an Error if it rejects the PTX.
std::vector<Resources> assemble(const Code& code, const std::string& architecture);
/// For each stage of each kernel: from ptxas where that is possible, and otherwise estimated.
std::vector<std::vector<Resources>> resources_of(const std::vector<Code>& code, const Target& target);

} // namespace halograd::backend::gpu
