#pragma once

#include <atomic>
#include <mutex>

#include "backends/runtime/host/team.h"

namespace halograd::runtime {

/// Lets other threads access an instance between its owner's calls. The owner takes no lock: it raises a flag, and
/// waits only while another thread's access is under way.
class PauseGate {
public:
  class Call {
  public:
    explicit Call(PauseGate& gate) : gate_(gate) {
      for (gate.owner_ = Owner::Busy; gate.visiting_; gate.owner_ = Owner::Busy) {
        gate.owner_ = Owner::Waiting;
        wait_until([&] { return !gate.visiting_; });
      }
    }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call() { gate_.owner_.store(Owner::Idle, std::memory_order_release); }

  private:
    PauseGate& gate_;
  };

  /// `action` must not throw.
  template <class Action> void visit(const Action& action) {
    const std::lock_guard lock(visitors_);
    wait_until([&] { return owner_ != Owner::Waiting; }); // so that visits in a row cannot starve the owner
    visiting_ = true;
    wait_until([&] { return owner_ != Owner::Busy; });
    action();
    visiting_ = false;
  }

private:
  enum class Owner { Idle, Busy, Waiting };

  std::atomic<Owner> owner_{Owner::Idle};
  std::atomic<bool> visiting_{false};
  std::mutex visitors_;
};

} // namespace halograd::runtime
