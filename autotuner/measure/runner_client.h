#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <set>

#include "autotuner/measure/runner/protocol.h"

namespace halograd::tuning {

/// What is known before a candidate is measured, which decides how long that may take. Local tuning, remote runners,
/// folders of trials and the collector all measure by this one rule.
struct Effort {
  std::optional<double> fastest; ///< the kernel's best time so far. A candidate far behind it is timed only roughly
  double expected = 1;           ///< about how long the kernel takes, for the time-out
  double budget = 8e-3;          ///< for timing a candidate carefully
  double shortest_timeout = 3;
};

/// The tuner's end of a runner process, which is started when needed and again after it dies.
class Runner {
public:
  /// A child of this process.
  Runner() = default;
  /// One that a shell command starts, anywhere. Unless the command names halograd-runner, it is given this
  /// installation's. `gpu` is the Halide target if that is a GPU's.
  Runner(std::string command, std::string gpu) : command_(std::move(command)), gpu_(std::move(gpu)) {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() { stop(); }

  /// Starts the process unless it is running, or throws. Returns false if `is_wanted` turns false before a remote
  /// runner has answered; the next call goes on waiting for that runner.
  bool start(const std::function<bool()>& is_wanted = [] { return true; });
  /// Checks a candidate against the case's reference, and times it. One that crashes or hangs, or whose runner is lost,
  /// gives a reply with a failure. A child that cannot work at all throws.
  protocol::Reply measure(const protocol::Case& test, const protocol::Program& candidate, const Effort& effort);

  const std::string& command() const { return command_; }
  /// The machine of a remote runner.
  const protocol::Machine& machine() const { return machine_; }

private:
  bool is_remote() const { return !command_.empty(); }
  void launch();
  bool await_answer(const std::function<bool()>& is_wanted);
  /// Returns the bytes that it sent.
  std::size_t send_files(protocol::Request& request);
  /// Gives up silently if the runner accepts no bytes. The next `receive_line` then reports how it ended.
  void send(std::string_view bytes);
  /// Nothing if the runner has ended, or the deadline has passed.
  std::optional<std::string> receive_line(double deadline);
  /// Returns how the process ended, as waitpid gives it.
  int stop();

  std::string command_;
  std::string gpu_;
  protocol::Machine machine_{};
  pid_t process_ = 0;
  int socket_ = -1;
  std::optional<double> answer_due_; ///< while it has not answered the greeting
  bool is_cut_off_ = false;          ///< nothing more can be received
  int losses_ = 0;                   ///< runners that have died since the last reply
  std::string received_;
  std::set<std::string> files_; ///< those that the remote runner holds
};

} // namespace halograd::tuning
