#include "backends/runtime/host/team.h"

#include <algorithm>
#include <cmath>

#include "backends/runtime/host/pool_workers.h"
#include "backends/runtime/system/system.h"

namespace halograd::runtime {
namespace {
/// More pieces balance uneven cores better, and cost an atomic operation each.
constexpr std::uint64_t pieces_per_slice = 8;
} // namespace

int threads_within(int threads, int cores) {
  if (threads > 0) return std::min(threads, cores);
  // The limit is read once, so that a workspace is used by as many threads as it was sized for.
  static const double quota = std::ceil(os::cpu_quota().value_or(INFINITY));
  return static_cast<int>(std::min<double>(cores, quota));
}

Team::Team(int threads, std::byte* scratch, std::int64_t scratch_bytes, halograd_pool pool)
    : threads_(threads), scratch_(scratch), scratch_bytes_(scratch_bytes), slices_(threads) {
  if (threads == 1) return;
  const auto submit = [pool](int, PoolWorkers::Task task, void* argument) {
    pool.submit(pool.context, task, argument);
  };
  workers_ = pool.submit != nullptr ? std::make_unique<PoolWorkers>(threads, submit) : start_workers(threads);
}

void Team::with_workers(void (*body)(void*), void* context) {
  if (!workers_) return body(context);
  body_ = body;
  context_ = context;
  workers_active_.store(true, std::memory_order_relaxed);
  workers_->share(*this);
}

void Team::take_part(int thread) {
  const KernelFloatMode mode; // thread 0 too, since entering oneTBB switches to the mode that its arena was made under
  if (thread == 0) {
    body_(context_);
    return workers_active_.store(false, std::memory_order_relaxed);
  }
  for (std::uint64_t seen = 0; workers_active_.load(std::memory_order_relaxed);) {
    if (const std::uint64_t posted = jobs_posted_.load(std::memory_order_acquire); posted != seen)
      work(thread, seen = posted);
    wait_until([&] {
      return jobs_posted_.load(std::memory_order_relaxed) != seen || !workers_active_.load(std::memory_order_relaxed);
    });
  }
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
