#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/runtime/device/device.h"
#include "backends/target/precision.h"

namespace halograd::backend {

/// Which of the convolutions that it fits are computed by Winograd's method.
enum class Winograd : std::uint8_t { Never, WhereFaster, Always };

/// How readily a plan takes more time to save memory.
enum class Thrift : std::uint8_t { None, Cheaply, Fully };

/// What code is generated and scheduled for.
struct Target {
  std::string halide;                ///< Halide's target string
  std::vector<std::string> features; ///< what the processor must have, as /proc/cpuinfo names it
  bool runs_here = true;
  std::string processor; ///< with `halide` and `threads`, what timings and schedules are filed under
  bool at_hand = true;   ///< false if it describes another machine, so that nothing may be measured for it
  int threads = 1;
  int lanes = 4; ///< f32 values in a vector
  int registers = 16;
  std::int64_t l1_bytes = 32 << 10;
  std::int64_t l2_bytes = 512 << 10;
  Winograd winograd = Winograd::WhereFaster; ///< on a CPU
  bool fusion_groups = true;
  std::int64_t largest_derived = INT64_MAX; ///< the most elements of a tensor that is made of frozen weights and kept
  Precision precision = Precision::F32;
  bool multiplies_pairs = false;   ///< it has a dot product of bf16 pairs. Any CPU can emulate that
  bool multiplies_by_lane = false; ///< a multiply-add can take one lane of a vector as a factor, at no cost
  Thrift thrift = Thrift::None;
  bool segments_loops = false; ///< saves memory, and computes most steps of a loop twice
  /// If set, the code is for this GPU, which is then the processor too. Without one here, it describes a usual one.
  std::optional<runtime::DeviceInfo> gpu;
  std::string obstacle; ///< why it does not run here

  bool is_cuda() const { return gpu && gpu->isa == "cuda"; }
  /// The oldest generation that its CUDA code runs on, such as 80 for sm_80. Otherwise 0.
  int cuda_capability() const { return is_cuda() ? std::stoi(halide.substr(halide.rfind('_') + 1)) : 0; }
  bool has_tensor_cores() const { return cuda_capability() >= 80; }
};

/// The processor of a GPU target on a machine that has none.
inline constexpr std::string_view any_gpu = "any GPU";

/// What schedules are made for when no GPU is known: an A100, within the limits that nearly every OpenCL GPU reaches
/// if it is not for CUDA.
runtime::DeviceInfo usual_gpu(bool is_cuda);

/// `name` is "host", "cuda", "opencl" or a Halide target string. 0 threads means `runtime::usable_threads(0)`.
Target make_target(std::string_view name = "host", int threads = 0);

} // namespace halograd::backend
