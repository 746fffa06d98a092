#pragma once

#include "halograd/runtime.h"

namespace halograd::command {

/// The processes that a launcher such as mpirun has started together. Without a launcher, this one alone.
/// A rank that fails does not `finish`, which makes the launcher end the others.
class Job {
public:
  explicit Job(bool alone);

  /// Null for one process.
  const halograd_ranks* ranks() const { return ranks_; }
  /// A rank's part of the job's cores, or 0 for one process.
  int threads() const { return threads_; }
  /// All ranks call this together.
  void finish() const;

private:
  const halograd_ranks* ranks_ = nullptr;
  int threads_ = 0;
  void (*leave_)() = nullptr;
};

} // namespace halograd::command
