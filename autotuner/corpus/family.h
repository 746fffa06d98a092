#pragma once

#include "halograd/step.h"

namespace halograd::tuning {

/// Training step number `number` of an endless family of dense, convolutional, attention and recurrent models, with
/// sizes, activations, norms, losses and optimizers drawn from the seed. `large` ones have sizes at the top of their
/// ranges.
Step family_member(std::uint64_t seed, std::uint64_t number, bool large = false);

} // namespace halograd::tuning
