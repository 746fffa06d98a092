#pragma once

#include <span>

#include "autotuner/measure/runner/protocol.h"
#include "backends/runtime/device/device.h"
#include "backends/runtime/memory.h"

namespace halograd::tuning {

/// A kernel with buffers of its own, each between poisoned margins.
class Harness {
public:
  /// Where a buffer lies in the harness's memory.
  struct Place {
    std::span<std::byte> bytes;
    std::int64_t slack; ///< the bytes by which a table may be shifted
  };

  /// Runs the kernel on those buffers. They are the kernel's own, its partial results, and its scratch.
  class Launcher {
  public:
    virtual ~Launcher() = default;
    virtual double run(int runs) = 0;
  };

  /// `device` is null for the processor.
  Harness(const protocol::Case& test, const protocol::Program& program, const runtime::Pages& operands,
          runtime::Device* device);

  /// Seconds for each of `runs` runs in a row. Only the very first run leaves results that can be checked.
  double run(int runs) { return launcher_->run(runs); }
  /// Moves every float of a buffer by a few units in the last place. Equal values stay equal, and zeros stay.
  void nudge(std::size_t i, std::uint32_t salt);

  std::span<const std::byte> buffer(std::size_t i) const { return places_[i].bytes; }
  bool margins_are_intact() const;

private:
  runtime::Pages memory_;
  std::vector<Place> places_;
  std::unique_ptr<Launcher> launcher_;
};

} // namespace halograd::tuning
