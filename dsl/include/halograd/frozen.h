#pragma once

// Frozen weights in narrow formats. Products and lookups widen them piece by piece, so the f32 matrix never exists.
// docs/guides/types.md shows their use.

#include "halograd/step.h"

namespace halograd {

/// Stores the frozen parameters whose whole names match `pattern` in this type. It takes those that have been declared,
/// whether they are frozen before or after, if they are f32 and have two or more axes and 4,096 elements. A step that
/// neither trains nor freezes anything counts all its parameters as frozen. The app still gets, sets and loads f32.
void set_frozen_type(Step& step, FrozenType type, std::string_view pattern = ".*", Location where = Location::here());

/// Gives a parameter a format of your own. It is frozen and takes no memory, and its value is `formula`, which is made
/// of constants. It can have an adapter like any other, but that cannot be merged into it.
void store_as(Step& step, const Tensor& parameter, const Tensor& formula, Location where = Location::here());

/// A named constant of unsigned integers that take 1 to 8 `bits` each, from one row-major byte for each. It needs two
/// or more axes. The result is the i32 tensor of those values, to use in a formula for `store_as`.
Tensor packed_constant(Step& step, std::string_view name, const Shape& shape, int bits,
                       std::span<const std::uint8_t> values, Location where = Location::here());

} // namespace halograd
