#pragma once

// Nominal figures of common processor cores.

#include <span>
#include <string_view>

#include "backends/target/target.h"
#include "costmodel/records/records.h"

namespace halograd::tuning {

struct Core {
  /// A regular expression for the processor strings that have it: an x86's model and family, or an Arm's part number.
  const char* processors;
  const char* widest_target;
  double lanes;         ///< of f32, in one pipe
  double multiply_adds; ///< pipes for them
  double loads;         ///< pipes for vector loads
  double latency;       ///< of a multiply-add, in cycles
  double window;        ///< the instructions that it reorders, or a few if it runs them in order
  double l1_kib;
  double l2_kib;
};

std::span<const Core> known_cores();

/// The core's hardware tokens, for vectors of this many lanes.
cost::Fields core_fields(const Core& core, int lanes);

/// Adds the tokens of the target's core, if that is a known one. Those that `hardware` has stay.
cost::Fields with_core(cost::Fields hardware, const backend::Target& target);

} // namespace halograd::tuning
