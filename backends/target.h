#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace halograd::backend {

/// What code is generated and scheduled for.
struct Target {
  std::string halide;                ///< Halide's target string
  std::vector<std::string> features; ///< what the processor must have, in the compiler's names
  bool runs_here = true;
  std::string processor; ///< with `halide` and `threads`, what timings and schedules are filed under
  bool at_hand = true;   ///< false if it describes another machine, so that nothing may be measured for it
  int threads = 1;
  int lanes = 4; ///< f32 values in a vector
  int registers = 16;
  std::int64_t l1_bytes = 32 << 10;
  std::int64_t l2_bytes = 512 << 10;
};

/// `name` is "host" or a Halide target string. 0 threads means one for each core.
Target make_target(std::string_view name = "host", int threads = 0);

} // namespace halograd::backend
