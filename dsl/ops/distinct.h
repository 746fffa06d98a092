#pragma once

// The Unique node, for ids of any shape and from any number of sources.

#include <optional>

#include "halograd/tensor.h"

namespace halograd {

/// An id at each point of `over`, which counts where `used` holds.
struct IdSet {
  Indices over;
  Expr id;
  Expr used;
};

struct Distinct {
  Tensor values;            ///< ascending, on a counted axis
  Tensor counts;            ///< how many times each occurs
  std::vector<Expr> places; ///< for each set, where its id stands among the values, in terms of its indices
};

/// With a `capacity` too small for the values, the call fails. Left out, it is one that always suffices.
Distinct distinct(const IdSet& set, std::optional<std::int64_t> capacity = {});
/// The union of sets whose used ids have been checked to lie from 0 below `limit`. Its values are i32.
Distinct distinct_below(const std::vector<IdSet>& sets, std::int64_t limit, std::optional<std::int64_t> capacity = {});

/// Whether `id` runs once through the values of a Distinct.
bool reads_distinct_values(const Expr& id);

/// `ids` as i32, with -1 for padding. Any other id outside 0 to `limit - 1` fails the call.
Tensor checked_ids(const Tensor& ids, std::int64_t limit, std::optional<std::int64_t> padding = {});

} // namespace halograd
