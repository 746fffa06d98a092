// Threads that belong to one instance, and need only the C++ library.

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "backends/runtime/host/pool_workers.h"
#include "backends/runtime/system/system.h"

namespace halograd::runtime {
namespace {

/// Runs one task at a time. It stays awake for a moment after each, since waking a thread takes as long as a small
/// step.
class OwnThread {
public:
  OwnThread() : thread_([this] { serve(); }) {}
  OwnThread(const OwnThread&) = delete;
  OwnThread& operator=(const OwnThread&) = delete;
  ~OwnThread() {
    change([&] { is_ending_ = true; });
    thread_.join();
  }

  void submit(PoolWorkers::Task task, void* argument) {
    argument_ = argument;
    change([&] { task_ = task; });
  }

private:
  template <class Change> void change(const Change& make) {
    make();
    if (!is_asleep_) return;
    const std::lock_guard lock(mutex_);
    woken_.notify_one();
  }

  void serve() {
    using Clock = std::chrono::steady_clock;
    const auto is_wanted = [&] { return task_ != nullptr || is_ending_; };
    for (;;) {
      const Clock::time_point bedtime = Clock::now() + std::chrono::microseconds(300);
      wait_until([&] { return is_wanted() || Clock::now() > bedtime; });
      if (!is_wanted()) {
        std::unique_lock lock(mutex_);
        is_asleep_ = true;
        woken_.wait(lock, is_wanted);
        is_asleep_ = false;
      }
      const PoolWorkers::Task task = task_.exchange(nullptr);
      if (task == nullptr) return;
      task(argument_);
    }
  }

  std::atomic<PoolWorkers::Task> task_{nullptr};
  void* argument_ = nullptr;
  std::atomic<bool> is_ending_{false};
  std::atomic<bool> is_asleep_{false};
  std::mutex mutex_;
  std::condition_variable woken_;
  std::thread thread_;
};

} // namespace

int usable_threads(int threads) { return threads_within(threads, os::core_count()); }

std::unique_ptr<Workers> start_workers(int threads) {
  // A number always goes to the same thread, whose cache holds that slice of the data.
  const auto own = std::make_shared<std::vector<OwnThread>>(threads - 1);
  return std::make_unique<PoolWorkers>(threads, [own](int thread, PoolWorkers::Task task, void* argument) {
    (*own)[thread - 1].submit(task, argument);
  });
}

} // namespace halograd::runtime
