#include "backends/runtime/host/team.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace halograd::runtime {
namespace {
/// More pieces balance uneven cores better, and cost an atomic operation each.
constexpr std::uint64_t pieces_per_slice = 8;

// A task runs after it is made and before `wait` ends. ThreadSanitizer must be told, as it cannot see into libtbb.
#ifdef __SANITIZE_THREAD__
void happens_before(const void* edge) { __tsan_release(const_cast<void*>(edge)); }
void happens_after(const void* edge) { __tsan_acquire(const_cast<void*>(edge)); }
#else
void happens_before(const void*) {}
void happens_after(const void*) {}
#endif

/// The happens-before edge starts once oneTBB has copied `body` and ends before the copy is read, to cover captures.
template <class Body> class Task {
public:
  explicit Task(Body body) : body_(body) {}
  Task(const Task& other) : body_(other.body_) { happens_before(this); }
  Task& operator=(const Task&) = delete;
  ~Task() = default;

  void operator()() const {
    happens_after(this);
    body_();
  }

private:
  Body body_;
};
} // namespace

struct Team::Scheduler {
  explicit Scheduler(int threads) : arena(threads) {}

  tbb::task_arena arena;
  tbb::task_group group{};
};

int usable_threads(int threads) {
  if (threads == 1) return 1;
  const int cores = tbb::info::default_concurrency();
  if (threads > 0) return std::min(threads, cores);
  // The limit is read once, so that a workspace is used by as many threads as it was sized for.
  static const double quota = std::ceil(cpu_quota().value_or(INFINITY));
  return static_cast<int>(std::min<double>(cores, quota));
}

Team::Team(int threads, std::byte* scratch, std::int64_t scratch_bytes)
    : threads_(threads), scratch_(scratch), scratch_bytes_(scratch_bytes), slices_(threads) {
  if (threads == 1) return;
  scheduler_ = std::make_unique<Scheduler>(threads);
  // oneTBB allocates when it starts its workers and when its pool of tasks grows. Both happen now, not in a step.
  with_workers([&] {
    std::vector<tbb::task_handle> spare;
    spare.reserve(2 * static_cast<std::size_t>(threads));
    for (int i = 0; i < 2 * threads; ++i) spare.push_back(scheduler_->group.defer([] {}));
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
    wait_until([&] { return arrived_.load() == threads - 1 || std::chrono::steady_clock::now() > deadline; });
  });
}

Team::~Team() = default;

void Team::with_workers(void (*body)(void*), void* context) {
  if (threads_ == 1) return body(context);
  scheduler_->arena.execute([&] {
    const KernelFloatMode mode; // entering an arena switches to the mode that it was made under
    workers_active_.store(true, std::memory_order_relaxed);
    arrived_.store(0, std::memory_order_relaxed);
    for (int thread = 1; thread < threads_; ++thread) scheduler_->group.run(Task([this, thread] { help(thread); }));
    body(context);
    workers_active_.store(false, std::memory_order_relaxed);
    scheduler_->group.wait();
    happens_after(&scheduler_);
  });
}

void Team::help(int thread) {
  const KernelFloatMode mode;
  arrived_.fetch_add(1, std::memory_order_relaxed);
  for (std::uint64_t seen = 0; workers_active_.load(std::memory_order_relaxed);) {
    if (const std::uint64_t posted = jobs_posted_.load(std::memory_order_acquire); posted != seen)
      work(thread, seen = posted);
    wait_until([&] {
      return jobs_posted_.load(std::memory_order_relaxed) != seen || !workers_active_.load(std::memory_order_relaxed);
    });
  }
  happens_before(&scheduler_);
}

void Team::distribute(Job job) {
  job_ = job;
  const std::uint64_t number = jobs_posted_.load(std::memory_order_relaxed) + 1;
  jobs_posted_.store(number, std::memory_order_release);
  work(0, number);
  wait_until([&] { return pieces_done_.load(std::memory_order_acquire) == number * pieces_per_slice * threads_; });
}

void Team::work(int thread, std::uint64_t job_number) {
  const std::uint64_t end = job_number * pieces_per_slice;
  const std::uint64_t all_pieces = pieces_per_slice * threads_;
  std::uint64_t done = 0;
  for (int i = 0; i < threads_; ++i) {
    const int owner = (thread + i) % threads_;
    std::atomic<std::uint64_t>& next = slices_[owner].next;
    for (std::uint64_t piece = next.load(std::memory_order_relaxed); piece < end;) {
      if (!next.compare_exchange_weak(piece, piece + 1, std::memory_order_relaxed)) continue;
      // The job cannot be replaced while a claimed piece is unfinished, so it is safe to read only from here.
      const std::uint64_t position = owner * pieces_per_slice + piece % pieces_per_slice;
      const auto boundary = [&](std::uint64_t p) {
        return static_cast<std::int32_t>((p * job_.tasks + all_pieces - 1) / all_pieces);
      };
      if (boundary(position) < boundary(position + 1))
        note(job_.stage(job_.buffers, scratch_ + thread * scratch_bytes_, boundary(position), boundary(position + 1)));
      ++done;
      ++piece;
    }
  }
  if (done > 0) pieces_done_.fetch_add(done, std::memory_order_release);
}

} // namespace halograd::runtime
