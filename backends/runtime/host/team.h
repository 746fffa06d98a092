#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "backends/runtime/host/processor.h"
#include "halograd/program_table.h"

namespace halograd::runtime {

/// Spins, then also yields, in case the thread being waited for needs this core.
template <class Condition> void wait_until(const Condition& holds) {
  for (int spins = 0; !holds(); spins += spins < 1000 ? 1 : 0) spins < 1000 ? spin_hint() : std::this_thread::yield();
}

/// `threads`, limited to the cores that this process may use. 0 means all of those, or its CPU quota rounded up if that
/// is less: a quota stops all threads together once their spinning has used it up.
int usable_threads(int threads);

/// The threads of one instance. Entering oneTBB costs microseconds, so it is entered once a call: workers
/// then spin until it ends, and a stage reaches them through one shared cache line.
///
/// Each thread has a slice of every stage's tasks, the same slice each time, so that data stays in its cache.
/// A thread that is done takes pieces from the others, so nothing waits for a worker that oneTBB has not started.
class Team {
public:
  /// Thread t has `scratch_bytes` at `scratch + t * scratch_bytes`.
  Team(int threads, std::byte* scratch, std::int64_t scratch_bytes);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  /// Calls `body`, which must not throw, while workers stand by for the stages that it runs.
  template <class Body> void with_workers(Body body) {
    with_workers([](void* erased) { (*static_cast<Body*>(erased))(); }, &body);
  }

  /// Does all tasks of a stage, and returns when they are done. Outside `with_workers` it does them alone.
  void run(halograd_stage stage, void* const* buffers, std::int32_t tasks, bool parallel) {
    if (parallel && workers_active_.load(std::memory_order_relaxed)) return distribute({stage, buffers, tasks});
    note(stage(buffers, scratch_, 0, tasks));
  }

  /// Whether any task has returned other than 0 since this was last asked.
  bool take_signal() { return signal_.load(std::memory_order_relaxed) && signal_.exchange(false); }

  int threads() const { return threads_; }

private:
  struct Job {
    halograd_stage stage;
    void* const* buffers;
    std::int32_t tasks;
  };
  /// The number of the slice's next piece. Pieces are numbered on from job to job.
  struct alignas(64) Slice {
    std::atomic<std::uint64_t> next{0};
  };
  struct Scheduler;

  void with_workers(void (*body)(void*), void* context);
  void note(int returned) {
    if (returned != 0) signal_.store(true, std::memory_order_relaxed);
  }
  void distribute(Job job);
  void work(int thread, std::uint64_t job_number);
  void help(int thread);

  alignas(64) std::atomic<std::uint64_t> jobs_posted_{0};
  std::atomic<bool> workers_active_{false};
  Job job_{};
  int threads_;
  std::byte* scratch_;
  std::int64_t scratch_bytes_;
  std::vector<Slice> slices_;
  std::unique_ptr<Scheduler> scheduler_;
  alignas(64) std::atomic<std::uint64_t> pieces_done_{0};
  std::atomic<int> arrived_{0};
  std::atomic<bool> signal_{false};
};

/// How many cores' worth of time this process's control group may use, as a container's limit sets it. That is the
/// least among the group and those above it, in cgroup v2 or v1. Nothing if there is no limit.
/// `root` is put before /proc and /sys.
std::optional<double> cpu_quota(const std::string& root = "");

} // namespace halograd::runtime
