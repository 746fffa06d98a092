#pragma once

#include <span>

#include "backends/runtime/engine.h"
#include "backends/runtime/host/team.h"

namespace halograd::runtime {

/// Serial stages that run concurrently with no barrier between them, as `halograd_action::together` describes.
class StageGroup {
public:
  explicit StageGroup(std::span<const halograd_action> actions);

  /// `buffers` has all stages' addresses for the first slice. `observer`, which may be null, knows the first stage as
  /// action `first`, and is told each stage's time divided by the number of threads.
  void run(Team& team, void* const* buffers, std::int64_t examples, Observer* observer, int first);

private:
  struct Stage {
    const halograd_action* action = nullptr;
    std::size_t first_buffer = 0;
    Observer::Verdict verdict = Observer::Verdict::Run;
    std::atomic<std::int64_t> nanoseconds{0};
  };

  static int run_tasks(void* const* group, void* scratch, std::int32_t begin, std::int32_t end);
  int run_stage(int number, std::int64_t slice, std::byte* scratch);

  std::vector<Stage> stages_;
  std::int64_t slice_;
  void* const* buffers_ = nullptr;
  Observer* inspector_ = nullptr; ///< an observer that inspects memory, and so makes the stages run on one thread
  int first_ = 0;
};

} // namespace halograd::runtime
