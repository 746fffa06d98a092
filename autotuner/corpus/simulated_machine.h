#pragma once

#include <random>

#include "autotuner/hardware/cores.h"
#include "autotuner/hardware/hardware.h"

namespace halograd::tuning {

/// A made-up machine, which costs nothing to ask for a time.
class SimulatedMachine {
public:
  /// What a step is planned for: an instruction set, or a GPU's.
  static backend::Target draw_architecture(std::mt19937_64& random);
  /// Gives it threads and caches, or a GPU's sizes. That is all that its schedule spaces depend on.
  static backend::Target draw_sizes(backend::Target architecture, std::mt19937_64& random);

  /// Draws the speeds, around those of a known core.
  SimulatedMachine(const backend::Target& target, std::mt19937_64& random);

  const cost::Fields& hardware() const { return hardware_; }
  /// Of a schedule with these derived fields.
  double seconds(const backend::Kernel& kernel, const cost::Fields& derived) const;

private:
  double cycles_for_each_vector(const cost::Fields& derived) const;

  backend::Target target_;
  cost::Fields hardware_;
  double hertz_ = 0;
  double multiply_adds_ = 0; ///< vectors in a cycle
  double loads_ = 0;
  double latency_ = 0;
  double window_ = 0;
  double l3_bytes_ = 0;
  double memory_rate_ = 0; ///< bytes in a cycle, for all threads together
};

} // namespace halograd::tuning
