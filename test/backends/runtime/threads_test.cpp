// Threads without oneTBB: the runtime's own, and an app's pool.

#include <filesystem>
#include <mutex>
#include <thread>

#include <catch2/catch.hpp>

#include "own_mlp.h"

namespace {

/// The weights after a few steps, with a pause between them that lets threads fall asleep.
std::vector<float> trained(const halograd_options& options) {
  OwnMlp model(options);
  std::vector<float> x(std::size_t{64} * 784);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i * 7919 % 101) / 101;
  const std::vector<std::int32_t> labels(64, 3);
  for (int step = 0; step < 20; ++step) {
    model.step(x, labels);
    if (step % 5 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return model.get("fc1.weight");
}

bool has_two_cores() {
  const bool has =
      halograd_memory_needed(&own_mlp_program, 2).workspace > halograd_memory_needed(&own_mlp_program, 1).workspace;
  if (!has) WARN("skipped: there is no second core");
  return has;
}

std::ptrdiff_t threads_now() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

using Task = void (*)(void*);

/// Keeps its tasks until `drain`.
struct Queue {
  static void submit(void* context, Task task, void* argument) {
    Queue& self = *static_cast<Queue*>(context);
    const std::lock_guard lock(self.mutex);
    self.waiting.emplace_back(task, argument);
    ++self.submitted;
  }

  void drain() {
    std::unique_lock lock(mutex);
    const auto tasks = std::exchange(waiting, {});
    lock.unlock();
    for (const auto& [task, argument] : tasks) task(argument);
  }

  std::mutex mutex;
  std::vector<std::pair<Task, void*>> waiting;
  int submitted = 0;
};

} // namespace

TEST_CASE("the runtime's own threads give one thread's bits") {
  if (!has_two_cores()) return;
  CHECK(trained({.threads = 2}) == trained({.threads = 1}));
  const OwnMlp model({.threads = 2});
  CHECK(threads_now() > 1);
}

TEST_CASE("an app's pool gives the same bits, however it runs its tasks") {
  if (!has_two_cores()) return;
  const std::vector<float> alone = trained({.threads = 1});
  Queue queue;
  const halograd_options pooled = {.threads = 2, .pool = {Queue::submit, &queue}};
  SECTION("on another thread") {
    const std::jthread worker([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) queue.drain();
    });
    CHECK(trained(pooled) == alone);
    CHECK(queue.submitted > 1);
  }
  SECTION("after the instance has gone") {
    CHECK(trained(pooled) == alone);
    CHECK(queue.submitted == 1);
  }
  SECTION("at once, on the caller's thread") {
    CHECK(trained({.threads = 2, .pool = {[](void*, Task task, void* argument) { task(argument); }}}) == alone);
  }
  queue.drain();
}
