#pragma once

#include "autotuner/measure/runner_pool.h"
#include "autotuner/measure/step_timer.h"

namespace halograd::tuning {

/// The machine on which a search measures the kernels of one entry point. A bench holds each kernel's incumbent (its
/// best schedule so far), and decides whether a challenger replaces it. Kernels go by their numbers in the plan.
class Bench {
public:
  struct Times {
    double default_seconds;
    double seconds; ///< with the incumbents
  };
  struct Win {
    double step_ratio;   ///< the step's time with the winner, over that with the loser
    double kernel_ratio; ///< the same for the kernel
  };

  struct Challenger {
    int kernel;
    backend::Schedule schedule;
    backend::Code code;
  };

  virtual ~Bench() = default;

  virtual RunnerPool& runners() = 0;
  virtual const backend::Code& default_code(int kernel) const = 0;
  /// The kernel's operands, with its default schedule as the reference for results.
  virtual protocol::Case case_of(int kernel) = 0;

  /// The time of a whole step, measured for about `seconds`.
  virtual Times times(double seconds) = 0;
  /// Each kernel's seconds in one step.
  virtual std::vector<double> weights() = 0;
  /// Each is for another kernel. One that wins is the incumbent.
  virtual std::vector<std::optional<Win>> challenge(const std::vector<Challenger>& challengers) = 0;
  /// How long `challenge` takes if that hardly depends on how many there are, so that they should come together; or 0.
  virtual double joint_challenge_seconds() const { return 0; }
  virtual void take_default(int kernel) = 0;
};

/// On this machine, where a challenger must make the whole step faster. `defaults` is the plan under its default
/// schedules, and `incumbents` are those to start from.
std::unique_ptr<Bench> step_bench(const backend::Executable& defaults, int entry, const backend::Target& target,
                                  StepTimer& timer, const std::vector<backend::Schedule>& incumbents);

/// On the runners' machine, where kernels run only alone, so a step's time is the sum of theirs. `stand_in` is the
/// target's plan compiled for this machine, and gives the operands.
std::unique_ptr<Bench> remote_bench(const backend::Executable& stand_in, int entry, const backend::Target& target,
                                    StepTimer& timer, const std::vector<backend::Schedule>& incumbents,
                                    RunnerPool& runners);

} // namespace halograd::tuning
