#pragma once

#include <random>

#include "autotuner/measure/step_timer.h"

namespace halograd::tuning {

/// Times many schedules of many kernels inside their step, where each finds its operands as the other kernels leave
/// them. In every run of the step, each kernel has another of its entrants, so all kernels are timed at once.
class Race {
public:
  /// Kernels without entrants keep their code in `usual`. All three must outlive the race.
  Race(const backend::Executable& usual, const backend::Target& target, StepTimer& timer, std::uint64_t seed);

  void enter(int kernel, backend::LoadedCode code);
  /// One more run. Entrants that may be the fastest are picked most often.
  void run();
  /// Whether every entrant has a time.
  bool is_complete() const;
  /// For one execution of the kernel, in the order of entering. It is infinite for an entrant without a time.
  std::vector<double> seconds(int kernel) const;

private:
  struct Sample {
    std::size_t run;
    double log_seconds;
  };
  struct Entrant {
    backend::LoadedCode code;
    std::vector<Sample> samples;
    bool has_run = false;
    double log_seconds = INFINITY;
  };

  Entrant& next_of(std::vector<Entrant>& entrants);
  void estimate_entrants();
  void estimate_slowness();

  const backend::Executable& usual_;
  const backend::Target& target_;
  StepTimer& timer_;
  std::mt19937_64 random_;
  std::vector<std::vector<Entrant>> entrants_; ///< of each kernel
  std::vector<bool> is_contested_;
  std::vector<double> slowness_; ///< of the machine in each run, as a logarithm
};

} // namespace halograd::tuning
