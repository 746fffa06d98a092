#pragma once

#include <optional>
#include <span>

#include "autotuner/runner/protocol.h"
#include "backends/runtime/memory.h"
#include "backends/runtime/team.h"
#include "backends/shared_library.h"

namespace halograd::tuning {

/// A kernel with buffers of its own, each between poisoned margins.
class Trial {
public:
  Trial(const protocol::Case& test, const protocol::Program& program, const runtime::Pages& operands);

  /// Seconds for each of `runs` runs in a row. Only the very first run leaves results that can be checked.
  double run(int runs);
  /// Moves every float of a buffer by a few units in the last place. Equal values stay equal, and zeros stay.
  void nudge(std::size_t i, std::uint32_t salt);

  std::span<const std::byte> buffer(std::size_t i) const { return places_[i].bytes; }
  bool margins_are_intact() const;

private:
  struct Place {
    std::span<std::byte> bytes;
    std::int64_t slack; ///< that a table may be moved by
  };

  void move_tables();

  std::vector<protocol::Stage> stages_;
  backend::SharedLibrary library_;
  std::vector<halograd_stage> functions_;
  runtime::Pages memory_;
  std::vector<Place> places_;
  std::vector<void*> addresses_;
  std::optional<runtime::Team> team_;
  std::int64_t turn_ = 0;
};

} // namespace halograd::tuning
