// The runtime declares CUDA's driver API itself. This compares those declarations with the toolkit's.

#include <catch2/catch.hpp>

#include "backends/runtime/device/cuda_driver.h"

#ifdef HALOGRAD_CUDA_DRIVER
#include <cuda.h>
#include <dlfcn.h>

namespace {

namespace own = halograd::runtime::cuda;

/// Handles and enumerations are passed like the pointers and integers that stand for them.
template <class T> std::string passing() {
  if constexpr (std::is_pointer_v<T>)
    return "pointer ";
  else
    return (std::is_floating_point_v<T> ? "float" : "integer") + std::to_string(sizeof(T)) + " ";
}

template <class Result, class... Parameters> std::string convention(Result (*)(Parameters...)) {
  return (passing<Result>() + ... + passing<Parameters>());
}

} // namespace

TEST_CASE("the declarations of CUDA's driver are the toolkit's") {
  using namespace own;
  // The toolkit's stub has the names of the real driver.
  void* const stub = dlopen(HALOGRAD_CUDA_DRIVER, RTLD_LAZY | RTLD_LOCAL);
  REQUIRE(stub != nullptr);
  // NOLINTBEGIN(bugprone-macro-parentheses)
#define COMPARE(name, parameters)                                                                                      \
  CHECK(convention(static_cast<Result(*) parameters>(nullptr)) ==                                                      \
        convention(static_cast<decltype(&::name)>(nullptr)));                                                          \
  CHECK(dlsym(stub, #name) != nullptr);
  // NOLINTEND(bugprone-macro-parentheses)
  HALOGRAD_CUDA_FUNCTIONS(COMPARE)
  HALOGRAD_CUDA_GRAPH_FUNCTIONS(COMPARE)

  const std::vector<std::pair<unsigned, unsigned>> constants = {
      {success, CUDA_SUCCESS},
      {out_of_memory, CUDA_ERROR_OUT_OF_MEMORY},
      {no_device, CUDA_ERROR_NO_DEVICE},
      {not_supported, CUDA_ERROR_NOT_SUPPORTED},

      {block_threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
      {block_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK},
      {warp_size, CU_DEVICE_ATTRIBUTE_WARP_SIZE},
      {block_registers, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK},
      {clock_khz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE},
      {multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {memory_clock_khz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
      {memory_bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
      {l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
      {capability_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {capability_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {multiprocessor_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
      {error_log, CU_JIT_ERROR_LOG_BUFFER},
      {error_log_bytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES},
      {event_without_timing, CU_EVENT_DISABLE_TIMING},
      {most_dynamic_shared_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES},
      {pointer_is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED},
      {pointer_device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL},
      {sizeof(KernelNode), sizeof(CUDA_KERNEL_NODE_PARAMS_v1)},
      {offsetof(KernelNode, grid), offsetof(CUDA_KERNEL_NODE_PARAMS_v1, gridDimX)},
      {offsetof(KernelNode, block), offsetof(CUDA_KERNEL_NODE_PARAMS_v1, blockDimX)},
      {offsetof(KernelNode, shared_bytes), offsetof(CUDA_KERNEL_NODE_PARAMS_v1, sharedMemBytes)},
      {offsetof(KernelNode, parameters), offsetof(CUDA_KERNEL_NODE_PARAMS_v1, kernelParams)},
      {pointer_memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE},
      {device_memory, CU_MEMORYTYPE_DEVICE}};
  for (const auto& [ours, theirs] : constants) CHECK(ours == theirs);
}

#else

TEST_CASE("the declarations of CUDA's driver are the toolkit's") { WARN("skipped: there is no CUDA toolkit"); }

#endif
