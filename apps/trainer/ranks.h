#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "halograd/runtime.h"

namespace halograd::trainer {

/// The processes of a data-parallel job.
class Ranks {
public:
  /// Null stands for one process alone.
  explicit Ranks(const halograd_ranks* ranks) : ranks_(ranks) {}

  int rank() const { return ranks_ != nullptr ? ranks_->rank : 0; }
  int count() const { return ranks_ != nullptr ? ranks_->count : 1; }

  // All ranks call these together.

  std::vector<std::int64_t> all_gather(std::int64_t value) const;
  bool any(bool holds) const;
  /// Fails unless all ranks have this value.
  void require_same(std::string_view what, std::int64_t value) const;

private:
  const halograd_ranks* ranks_;
};

} // namespace halograd::trainer
