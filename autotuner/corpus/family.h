#pragma once

#include "halograd/step.h"

namespace halograd::tuning {

enum class Family : std::uint8_t {
  Dense, ///< small dense, convolutional, attention and recurrent models
  Large, ///< a few layers of a real model, at their real sizes, some with adapters and narrow weights
  Sparse ///< recommenders, and decoders with a reduced vocabulary
};

/// Training step number `number` of an endless family, with sizes, activations, norms, losses and optimizers drawn
/// from the seed.
Step family_member(std::uint64_t seed, std::uint64_t number, Family family = Family::Dense);

} // namespace halograd::tuning
