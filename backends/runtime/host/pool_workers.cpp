#include "backends/runtime/host/pool_workers.h"

#include <atomic>

namespace halograd::runtime {

/// One thread's place in the calls.
struct alignas(64) PoolWorkers::Seat {
  enum class State : std::uint8_t { Closed, Open, Taken };

  static void take(void* argument) {
    const std::shared_ptr<Seat> seat = std::move(static_cast<Seat*>(argument)->for_task);
    seat->has_task = false;
    State open = State::Open;
    if (!seat->state.compare_exchange_strong(open, State::Taken)) return;
    // A pool may run a task on the thread that submits it, which would then wait for itself.
    if (seat->caller != std::this_thread::get_id()) seat->work->take_part(seat->thread);
    seat->state = State::Closed;
  }

  std::atomic<State> state{State::Closed};
  std::atomic<bool> has_task{false};
  std::shared_ptr<Seat> for_task; ///< keeps the seat alive while a task waits in the pool
  int thread = 0;
  TeamWork* work = nullptr;
  std::thread::id caller;
};

PoolWorkers::PoolWorkers(int threads, Submit submit) : submit_(std::move(submit)) {
  for (int thread = 1; thread < threads; ++thread) seats_.emplace_back(std::make_shared<Seat>())->thread = thread;
}

void PoolWorkers::share(TeamWork& work) {
  for (const std::shared_ptr<Seat>& seat : seats_) {
    seat->work = &work;
    seat->caller = std::this_thread::get_id();
    seat->state = Seat::State::Open;
    if (seat->has_task.exchange(true)) continue;
    seat->for_task = seat;
    submit_(seat->thread, Seat::take, seat.get());
  }
  work.take_part(0);
  for (const std::shared_ptr<Seat>& seat : seats_) {
    if (Seat::State open = Seat::State::Open; !seat->state.compare_exchange_strong(open, Seat::State::Closed))
      wait_until([&] { return seat->state == Seat::State::Closed; });
  }
}

} // namespace halograd::runtime
