#pragma once

#include "costmodel/records.h"

namespace halograd::cost {

/// A smaller pool is too easy to be a test.
inline constexpr std::size_t least_test_pool = 128;

/// Which pools to train on and which to test on. No shape is on both sides.
struct Split {
  std::string name;
  std::string held_out; ///< for people
  std::vector<std::size_t> training;
  std::vector<std::size_t> test;
};

/// The splits that the pools allow, of "shapes", "convolution", "attention" and "configuration". They depend on
/// the pools' sizes, shapes, types and hardware, and on no time or prediction.
std::vector<Split> make_splits(const std::vector<Pool>& pools);

/// A pool without the trials that a model proposed, which would flatter it.
Pool as_test(Pool pool);

} // namespace halograd::cost
