#pragma once

#include <vector>

#include "backends/runtime/engine.h"

namespace halograd::runtime {

/// An instance's collective operations with the other ranks. Nothing here allocates or throws after the constructor.
class Exchanger {
public:
  /// With `stands_in`, the other ranks are taken to have this one's values, which is enough for timing its kernels.
  Exchanger(const halograd_program& program, const halograd_ranks* ranks, bool stands_in, Report& report);

  /// Starts a call that all ranks make, and fills in this rank's shard range. Fails on all ranks if they disagree.
  halograd_status begin(const Call& call, std::byte* shard_range);
  halograd_status perform(const halograd_action& action, void* const* buffers);
  /// Lets pending all-reduces progress, since most MPI libraries move data only while they are being called.
  halograd_status advance() { return is_summing_ ? checked(ranks_->advance_sums(ranks_->context, 0)) : HALOGRAD_OK; }
  halograd_status finish_sums();

private:
  /// What each rank sends to all others at the start of a call.
  struct CallHeader {
    std::uint64_t signature;
    std::uint64_t history;
    std::uint64_t common_inputs; ///< a digest of the inputs without a batch axis
    std::int32_t entry;
    std::int32_t examples;
  };

  /// Each rank has `unit` bytes, or that many for each of its examples.
  halograd_status all_gather(const void* own, void* all, std::int64_t unit, bool by_examples);
  halograd_status start_sum(float* values, std::int64_t count);
  halograd_status checked(int error);

  const halograd_program& program_;
  const halograd_ranks* ranks_;
  bool stands_in_;
  Report& report_;
  std::vector<CallHeader> headers_;
  std::vector<int> sizes_;
  std::vector<int> offsets_;
  bool is_summing_ = false;
};

} // namespace halograd::runtime
