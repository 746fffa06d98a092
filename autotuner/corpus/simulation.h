#pragma once

#include <set>

#include "costmodel/records/records.h"

namespace halograd::tuning {

/// An endless supply of pools whose times are computed: kernels of the families' steps, on made-up machines. Each trial
/// has the source `cost::simulated`.
class Simulation {
public:
  /// No pool has one of the `held_out` shapes.
  Simulation(std::uint64_t seed, std::set<std::string> held_out) : seed_(seed), held_out_(std::move(held_out)) {}

  /// About this many further pools. They follow from the seed and the counts alone.
  std::vector<cost::Pool> next(std::size_t pools);

private:
  std::uint64_t seed_;
  std::set<std::string> held_out_;
  std::uint64_t steps_ = 0;
};

} // namespace halograd::tuning
