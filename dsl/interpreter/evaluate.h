#pragma once

#include "halograd/ir/program.h"

namespace halograd::ir {

/// The row-major elements of nodes, at their full capacities.
using Values = NodeMap<std::vector<Scalar>>;

/// Adds the values of the entry point's roots to `values`, which has those of its leaves.
void evaluate_nodes(const EntryPoint& entry, Values& values);

/// Calls `visit` with each position below `extents`, in row-major order, and its row-major number in `shape`. An axis
/// in `fixed` takes only the position that is given there.
using Point = std::vector<std::int64_t>;
using Fixed = std::vector<std::pair<int, std::int64_t>>;
void for_each_point(const Point& extents, const Fixed& fixed, const Shape& shape,
                    const std::function<void(const Point&, std::int64_t)>& visit);

} // namespace halograd::ir
