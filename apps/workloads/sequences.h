#pragma once

#include "halograd/step.h"

namespace workloads {

/// The training steps that show how time and memory follow a sequence's length: "lstm", "gru", "unrolled", "springs",
/// "unrolled_springs", "encoder" and "named_encoder".
halograd::Step over_sequence(std::string_view name, std::int64_t length, std::int64_t batch);

} // namespace workloads
