#pragma once

// The part of CUDA's driver API that halograd uses, declared here so that building needs no toolkit. Where there is
// one, test/backends/gpu/cuda_header_test.cpp compares all of this with cuda.h.

#include <array>
#include <cstddef>

namespace halograd::runtime::cuda {

using Result = int;
using Address = unsigned long long;
using Handle = void*;

enum Error { success = 0, out_of_memory = 2, no_device = 100, not_supported = 801 };

enum Attribute {
  block_threads = 1,
  block_shared_bytes = 8,
  warp_size = 10,
  block_registers = 12,
  clock_khz = 13,
  multiprocessors = 16,
  memory_clock_khz = 36,
  memory_bus_bits = 37,
  l2_bytes = 38,
  capability_major = 75,
  capability_minor = 76,
  multiprocessor_shared_bytes = 81
};

enum JitOption { error_log = 5, error_log_bytes = 6 };
enum PointerAttribute { pointer_memory_type = 2, pointer_is_managed = 8, pointer_device = 9 };
inline constexpr unsigned device_memory = 2;
inline constexpr unsigned event_without_timing = 2;
inline constexpr int most_dynamic_shared_bytes = 8; ///< an attribute of a function

/// The first version of CUDA_KERNEL_NODE_PARAMS.
struct KernelNode {
  Handle function;
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void** parameters;
  void** extra;
};

// clang-format off
/// X(the name in libcuda.so.1, parameters)
#define HALOGRAD_CUDA_FUNCTIONS(X)                                                                          \
  X(cuInit, (unsigned))                                                                                     \
  X(cuGetErrorName, (Result, const char**))                                                                 \
  X(cuGetErrorString, (Result, const char**))                                                               \
  X(cuDeviceGetCount, (int*))                                                                               \
  X(cuDeviceGet, (int*, int))                                                                               \
  X(cuDeviceGetName, (char*, int, int))                                                                     \
  X(cuDeviceGetAttribute, (int*, int, int))                                                                 \
  X(cuDevicePrimaryCtxRetain, (Handle*, int))                                                               \
  X(cuDevicePrimaryCtxRelease_v2, (int))                                                                    \
  X(cuCtxPushCurrent_v2, (Handle))                                                                          \
  X(cuCtxPopCurrent_v2, (Handle*))                                                                          \
  X(cuMemAlloc_v2, (Address*, std::size_t))                                                                 \
  X(cuMemFree_v2, (Address))                                                                                \
  X(cuMemAllocHost_v2, (void**, std::size_t))                                                               \
  X(cuMemFreeHost, (void*))                                                                                 \
  X(cuMemcpyAsync, (Address, Address, std::size_t, Handle))                                                 \
  X(cuMemsetD32Async, (Address, unsigned, std::size_t, Handle))                                             \
  X(cuPointerGetAttributes, (unsigned, int*, void**, Address))                                              \
  X(cuModuleLoadDataEx, (Handle*, const void*, unsigned, int*, void**))                                     \
  X(cuModuleUnload, (Handle))                                                                               \
  X(cuModuleGetFunction, (Handle*, Handle, const char*))                                                    \
  X(cuFuncSetAttribute, (Handle, int, int))                                                                 \
  X(cuLaunchKernel, (Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,  \
                     void**, void**))                                                                       \
  X(cuStreamCreate, (Handle*, unsigned))                                                                    \
  X(cuStreamDestroy_v2, (Handle))                                                                           \
  X(cuStreamSynchronize, (Handle))                                                                          \
  X(cuEventCreate, (Handle*, unsigned))                                                                     \
  X(cuEventDestroy_v2, (Handle))                                                                            \
  X(cuEventRecord, (Handle, Handle))                                                                        \
  X(cuEventSynchronize, (Handle))                                                                           \
  X(cuEventElapsedTime, (float*, Handle, Handle))

/// Without any one of these, kernels are launched one by one.
#define HALOGRAD_CUDA_GRAPH_FUNCTIONS(X)                                                     \
  X(cuGraphCreate, (Handle*, unsigned))                                                      \
  X(cuGraphAddKernelNode, (Handle*, Handle, const Handle*, std::size_t, const KernelNode*))  \
  X(cuGraphInstantiateWithFlags, (Handle*, Handle, unsigned long long))                      \
  X(cuGraphDestroy, (Handle))                                                                \
  X(cuGraphExecDestroy, (Handle))                                                            \
  X(cuGraphLaunch, (Handle, Handle))
// clang-format on

} // namespace halograd::runtime::cuda
