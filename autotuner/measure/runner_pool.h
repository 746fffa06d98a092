#pragma once

#include <functional>
#include <list>

#include "autotuner/hardware/hardware.h"
#include "autotuner/measure/runner_client.h"

namespace halograd::tuning {

/// Runners on machines of one kind, which share the measuring.
class RunnerPool {
public:
  /// One child of this process.
  RunnerPool() { runners_.emplace_back(); }
  /// Starts a runner by each command. Fails unless all start, on one kind of machine. `target` is as for --target,
  /// where "host" is that machine.
  RunnerPool(const std::vector<std::string>& commands, std::string target);

  std::size_t size() const { return runners_.size(); }
  /// The machine that the commands reach. 0 threads means one for each of its cores.
  Hardware hardware(int threads) const;

  /// Calls `work` for each number below `count`, on all runners at once. Nothing waits for a runner that is starting
  /// again while others can work. One that cannot start is left out with a warning, and costs no work; if it was the
  /// last, this throws.
  void for_each(std::size_t count, const std::function<void(std::size_t, Runner&)>& work);
  /// Once this holds, `for_each` leaves work undone rather than wait for a runner to start.
  void stop_waiting_when(std::function<bool()> is_over) { is_over_ = std::move(is_over); }

private:
  std::list<Runner> runners_;
  std::string target_;
  std::function<bool()> is_over_ = [] { return false; };
};

} // namespace halograd::tuning
