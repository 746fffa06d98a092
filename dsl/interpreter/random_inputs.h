#pragma once

#include <random>

#include "halograd/ir/program.h"

namespace halograd {

/// Values below this pass every index check that `input` takes part in, if it is used as it is. 0 if there is none.
std::int64_t id_limit(const ir::EntryPoint& entry, const ir::NodePtr& input);

/// Values for `input` that every operator accepts: floats between 0 and 1, ids within their tables, and for lengths the
/// longest. `lengths` are those of the named axes; if it is empty, they are at their capacities.
void fill_at_random(const ir::EntryPoint& entry, const ir::NodePtr& input, std::span<std::byte> bytes,
                    std::mt19937_64& random, std::span<const std::int64_t> lengths = {});

} // namespace halograd
