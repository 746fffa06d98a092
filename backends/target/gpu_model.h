#pragma once

// What both the planner and the schedules assume of a GPU.

#include <algorithm>

#include "backends/target/target.h"

namespace halograd::backend::gpu_model {

// Cycles and rates of a multiprocessor since sm_80, in round figures.
inline constexpr double launch_cycles = 2500;
inline constexpr double load_latency = 400;
inline constexpr double cache_bytes = 32; ///< a cycle, from the second cache

/// What every GPU with tensor cores gives a block that asks for it.
inline constexpr std::int64_t usual_large_shared_bytes = 99 << 10;

/// OpenCL on a CPU only stands in for a GPU, so within its limits it gets the plans and schedules that a GPU would.
inline runtime::DeviceInfo scheduled_as(const runtime::DeviceInfo& device) {
  if (device.isa != "opencl-cpu") return device;
  return {.isa = "opencl", .block_threads = device.block_threads, .block_shared_bytes = device.block_shared_bytes};
}

/// The shared memory that a fusion group may fill with its own tensors. Its kernels' schedules have the rest.
inline std::int64_t group_tensor_bytes(const runtime::DeviceInfo& device) {
  const std::int64_t all = std::min(device.block_shared_bytes, usual_gpu(device.isa == "cuda").block_shared_bytes);
  return std::max<std::int64_t>(all - (15 << 10), 0);
}

} // namespace halograd::backend::gpu_model
