#pragma once

// Which instructions the code for a Halide target may hold.

#include <string>
#include <vector>

namespace Halide {
struct Target;
}

namespace halograd::backend {

/// Adds the x86 features that the named ones imply, so that equal targets have one name.
void add_implied_features(Halide::Target& target);

/// All that a processor must have to run the target's code, sorted, and named as by `runtime::processor_flags`.
std::vector<std::string> needed_flags(Halide::Target target);

/// Halide goes by a processor's model, or by a few of its flags, and a virtual machine may hide others. This takes
/// away the features that need more than `flags`.
Halide::Target within_flags(Halide::Target target, std::vector<std::string> flags);

} // namespace halograd::backend
