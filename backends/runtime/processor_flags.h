#pragma once

#include <string>
#include <vector>

namespace halograd::runtime {

/// The instruction sets that this process can use, among those that generated code may hold. The names are those of
/// /proc/cpuinfo. With SVE, a name such as "sve_256" gives the length of a vector too.
std::vector<std::string> processor_flags();

} // namespace halograd::runtime

/// Whether `flag` is among those. A library calls this for each instruction set of its target.
extern "C" int halograd_processor_has(const char* flag);
