#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "backends/runtime/host/workers.h"
#include "halograd/program_table.h"

namespace halograd::runtime {

/// The threads of one instance. Getting workers costs microseconds, so that is done once a call: they
/// then spin until it ends, and a stage reaches them through one shared cache line.
///
/// Each thread has a slice of every stage's tasks, the same slice each time, so that data stays in its cache.
/// A thread that is done takes pieces from the others, so nothing waits for a worker that has not started.
class Team final : TeamWork {
public:
  /// Thread t has `scratch_bytes` at `scratch + t * scratch_bytes`.
  Team(int threads, std::byte* scratch, std::int64_t scratch_bytes, halograd_pool pool = {});
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() = default;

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
  void with_workers(void (*body)(void*), void* context);
  void note(int returned) {
    if (returned != 0) signal_.store(true, std::memory_order_relaxed);
  }
  void distribute(Job job);
  void work(int thread, std::uint64_t job_number);
  void take_part(int thread) override;

  alignas(64) std::atomic<std::uint64_t> jobs_posted_{0};
  std::atomic<bool> workers_active_{false};
  Job job_{};
  int threads_;
  std::byte* scratch_;
  std::int64_t scratch_bytes_;
  std::vector<Slice> slices_;
  std::unique_ptr<Workers> workers_;
  void (*body_)(void*) = nullptr;
  void* context_ = nullptr;
  alignas(64) std::atomic<std::uint64_t> pieces_done_{0};
  std::atomic<bool> signal_{false};
};

} // namespace halograd::runtime
