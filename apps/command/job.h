#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "halograd/runtime.h"

namespace halograd::command {

/// The processes that a launcher such as mpirun has started together. Without a launcher, this one alone.
/// A rank that fails does not `finish`, which makes the launcher end the others.
class Job {
public:
  explicit Job(bool alone);

  /// Null for one process.
  const halograd_ranks* ranks() const { return ranks_; }
  int rank() const { return ranks_ != nullptr ? ranks_->rank : 0; }
  int count() const { return ranks_ != nullptr ? ranks_->count : 1; }
  /// A rank's part of the job's cores, or 0 for one process.
  int threads() const { return threads_; }

  // All ranks call these together.

  bool any(bool holds) const;
  /// Fails unless all ranks have this value.
  void require_same(std::string_view what, std::int64_t value) const;
  void finish() const;

private:
  std::vector<std::int64_t> from_all(std::int64_t value) const;

  const halograd_ranks* ranks_ = nullptr;
  int threads_ = 0;
  void (*leave_)() = nullptr;
};

} // namespace halograd::command
