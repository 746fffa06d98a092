#pragma once

#include <span>

#include "backends/runtime/engine.h"
#include "backends/runtime/team.h"

namespace halograd::runtime {

/// Serial stages that the threads share with no barrier between them, as `halograd_action::together` describes.
class StageGroup {
public:
  explicit StageGroup(std::span<const halograd_action> actions);

  /// `buffers` has the addresses for all stages, of the first slice. `observer`, which may be null, knows the first
  /// stage as action `first`. It is told a stage's time over the number of threads.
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
  Observer* onlooker_ = nullptr; ///< is asked as the stages come up, on one thread
  int first_ = 0;
};

} // namespace halograd::runtime
