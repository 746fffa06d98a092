#pragma once

#include <span>

#include "backends/runtime/engine.h"
#include "backends/runtime/host/team.h"

namespace halograd::runtime {

/// Runs an outermost loop of an entry point, with the loops inside it.
class HostLoop {
public:
  /// The loop is action `first`. Thread t has `scratch_bytes` at `scratch + t * scratch_bytes`.
  HostLoop(const halograd_entry& entry, int first, int threads, std::byte* scratch, std::int64_t scratch_bytes);

  /// `buffers` has the addresses of the loop's and its body's places, for the first thread. `observer`, which may be
  /// null, is told each stage's time over all steps.
  void run(Team& team, void* const* buffers, std::int64_t examples, Observer* observer);

private:
  /// What one thread works with.
  struct Runner {
    std::vector<void*> buffers;
    std::vector<double> seconds; ///< for each action
  };

  static int run_slices(void* const* loop, void* scratch, std::int32_t begin, std::int32_t end);
  Runner& runner_at(std::byte* scratch);
  /// `scratch` is null if the stages go to the whole team. `is_last` says whether the loops around are at their ends.
  void run_body(std::size_t loop, Runner& runner, std::byte* scratch, bool is_last);
  void run_steps(std::size_t loop, Runner& runner, std::byte* scratch, bool is_last);

  std::span<const halograd_action> actions_;
  int first_;
  std::byte* scratch_;
  std::int64_t scratch_bytes_;
  std::vector<std::size_t> first_buffers_; ///< of each action
  std::vector<Observer::Verdict> verdicts_;
  std::vector<Runner> runners_;
  Team* team_ = nullptr;
  void* const* buffers_ = nullptr;
  Observer* inspector_ = nullptr; ///< an observer that inspects memory, and so makes the slices run on one thread
};

} // namespace halograd::runtime
