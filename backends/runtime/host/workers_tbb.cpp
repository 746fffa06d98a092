// oneTBB's threads, which an instance shares with the rest of its process.

#include <atomic>
#include <chrono>

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

#include "backends/runtime/host/workers.h"

namespace halograd::runtime {
namespace {

// A task runs after it is made and before `wait` ends. ThreadSanitizer must be told, as it cannot see into libtbb.
#ifdef __SANITIZE_THREAD__
void happens_before(const void* edge) { __tsan_release(const_cast<void*>(edge)); }
void happens_after(const void* edge) { __tsan_acquire(const_cast<void*>(edge)); }
#else
void happens_before(const void*) {}
void happens_after(const void*) {}
#endif

/// The happens-before edge starts once oneTBB has copied the task, and ends before the copy is read.
class Task {
public:
  Task(TeamWork& work, int thread) : work_(&work), thread_(thread) {}
  Task(const Task& other) : work_(other.work_), thread_(other.thread_) { happens_before(this); }
  Task& operator=(const Task&) = delete;
  ~Task() = default;

  void operator()() const {
    happens_after(this);
    work_->take_part(thread_);
    happens_before(work_);
  }

private:
  TeamWork* work_;
  int thread_;
};

/// oneTBB allocates when it starts its workers and when its pool of tasks grows. This makes both happen, so that
/// neither does in a step.
class WarmUp final : public TeamWork {
public:
  WarmUp(tbb::task_group& group, int threads) : group_(group), absent_(threads) {}

  void take_part(int thread) override {
    std::vector<tbb::task_handle> spare(thread == 0 ? 2 * static_cast<std::size_t>(threads_) : 0);
    for (tbb::task_handle& task : spare) task = group_.defer([] {});
    --absent_;
    wait_until([&] { return absent_ == 0 || Clock::now() > deadline_; });
  }

private:
  using Clock = std::chrono::steady_clock;

  tbb::task_group& group_;
  std::atomic<int> absent_;
  int threads_ = absent_;
  Clock::time_point deadline_ = Clock::now() + std::chrono::milliseconds(100);
};

class TbbWorkers final : public Workers {
public:
  explicit TbbWorkers(int threads) : threads_(threads), arena_(threads) {
    WarmUp warm_up(group_, threads);
    share(warm_up);
  }
  ~TbbWorkers() noexcept override = default;

  void share(TeamWork& work) override {
    arena_.execute([&] {
      for (int thread = 1; thread < threads_; ++thread) group_.run(Task(work, thread));
      work.take_part(0);
      group_.wait();
      happens_after(&work);
    });
  }

private:
  int threads_;
  tbb::task_arena arena_;
  tbb::task_group group_;
};

} // namespace

int usable_threads(int threads) { return threads == 1 ? 1 : threads_within(threads, tbb::info::default_concurrency()); }

std::unique_ptr<Workers> start_workers(int threads) { return std::make_unique<TbbWorkers>(threads); }

} // namespace halograd::runtime
