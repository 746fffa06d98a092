#pragma once

// Where a team's further threads come from. A runtime has one of workers_tbb.cpp, workers_own.cpp and workers_none.cpp.

#include <memory>
#include <thread>

#include "backends/runtime/system/processor.h"

namespace halograd::runtime {

/// Spins, then also yields, in case the thread being waited for needs this core.
template <class Condition> void wait_until(const Condition& holds) {
  for (int spins = 0; !holds(); spins += spins < 1000 ? 1 : 0) spins < 1000 ? spin_hint() : std::this_thread::yield();
}

/// `threads`, limited to the cores that this process may use. 0 means all of those, or its CPU quota rounded up if that
/// is less: a quota stops all threads together once their spinning has used it up.
int usable_threads(int threads);
/// That rule, for a process with so many cores.
int threads_within(int threads, int cores);

/// The work of one call. Thread 0 is the caller.
class TeamWork {
public:
  virtual void take_part(int thread) = 0;

protected:
  ~TeamWork() = default;
};

class Workers {
public:
  virtual ~Workers() = default;
  /// Takes part as thread 0, and offers each other number to another thread meanwhile. Returns once all that took part
  /// are done. An offer may never be taken, so thread 0 must not wait for that. It allocates nothing.
  virtual void share(TeamWork& work) = 0;
};

/// `threads` counts the caller, and is at least 2.
std::unique_ptr<Workers> start_workers(int threads);

} // namespace halograd::runtime
