#pragma once

// The system's compilers, for this machine or for another architecture.

#include "backends/target/target.h"
#include "support/process.h"

namespace halograd::backend {

enum class Tool : std::uint8_t { C, Cxx, Archiver };

/// Whether the target is of another architecture than this machine.
bool is_foreign(const Target& target);

/// The tool for this machine, from CC, CXX or AR.
std::vector<std::string> host_tool(Tool tool);
/// The same, or for another architecture from CROSS_CC, CROSS_CXX or CROSS_AR. Those default to Debian's names.
std::vector<std::string> tool_for(Tool tool, const Target& target);
/// Runs that tool, and returns what it printed.
std::string run_tool(Tool tool, const Target& target, const std::vector<std::string>& arguments);

} // namespace halograd::backend
