#pragma once

#include "apps/shortlist/corpus.h"

namespace translation {

/// Adds the probability that each source word gives each target word, by IBM's Model 1.
void align(const std::vector<Pair>& pairs, halograd::Lexicon& lexicon);

} // namespace translation
