#pragma once

#include "halograd/step.h"

namespace halograd::cost::network {

/// The causal transformer, with the entry points "train" and "score". Its batch axis counts the suffix's tokens, so
/// short sentences cost less.
Step make_step();

} // namespace halograd::cost::network
