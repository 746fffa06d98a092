#pragma once

#include <functional>
#include <vector>

#include "backends/runtime/host/workers.h"

namespace halograd::runtime {

/// Workers that are tasks on a pool of threads. A task may start late, even after this object has gone: it then does
/// nothing. So a busy pool slows a call, and cannot block it.
class PoolWorkers : public Workers {
public:
  using Task = void (*)(void* argument);
  /// Has the pool run a task once. Each number of a thread has at most one task waiting.
  using Submit = std::function<void(int thread, Task task, void* argument)>;

  PoolWorkers(int threads, Submit submit);

  void share(TeamWork& work) override;

private:
  struct Seat;

  std::vector<std::shared_ptr<Seat>> seats_;
  Submit submit_;
};

} // namespace halograd::runtime
