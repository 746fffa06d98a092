#pragma once

// What the runtime needs of a GPU's driver. Every failure throws a RuntimeError that names the driver's call.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "halograd/runtime.hpp"

namespace halograd::runtime {

/// The alignment of every tensor on a device. On some GPUs, OpenCL asks this much of a sub-buffer.
inline constexpr std::int64_t device_alignment = 512;

/// The defaults describe an A100, which schedules are made for when no GPU is known. 0 means not known.
struct DeviceInfo {
  std::string name;
  std::string isa = "cuda"; ///< or "opencl", or "opencl-cpu" for a processor that stands in for a GPU
  std::string vendor;
  int capability = 0; ///< for CUDA, such as 90 for sm_90
  int units = 108;
  int warp = 32;
  int block_threads = 1024;
  int block_registers = 65536;
  std::int64_t block_shared_bytes = 48 << 10; ///< without asking the driver for more
  std::int64_t unit_shared_bytes = 164 << 10;
  std::int64_t l2_bytes = 0;
  double gflops = 0;
  double memory_gbps = 0;
};

/// A part of an allocation.
struct Region {
  void* memory;
  std::int64_t offset;
  std::int64_t bytes;
  bool is_read_only = false; ///< by the launch that has it

  Region part(std::int64_t from, std::int64_t length) const { return {memory, offset + from, length}; }
};

/// One run of a kernel, whose parameters are the buffers and then the number.
struct Launch {
  const char* source; ///< PTX or OpenCL C
  const char* symbol; ///< equal symbols mean equal code
  std::int32_t blocks;
  std::int32_t threads;
  std::int32_t shared_bytes;
  std::vector<Region> buffers;
  std::int32_t number;
};

/// For each launch, the earlier ones that it must wait for directly, because one of the two writes what the other uses.
std::vector<std::vector<std::size_t>> dependencies_of(std::span<const Launch> launches);

/// Launches that are ready, so that queueing them allocates nothing. The device must outlive it.
class Sequence {
public:
  virtual ~Sequence() = default;
  /// Queues the launches as one graph, if the driver supports graphs. Independent ones may then overlap.
  virtual void queue_all() = 0;
  virtual void queue(std::size_t launch) = 0;
};

/// A GPU with one queue, in which work is done in order.
class Device {
public:
  using Memory = std::shared_ptr<void>; ///< the device must outlive it

  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual Memory allocate(std::int64_t bytes) = 0;
  /// Host memory that `read` fills without making the host wait.
  virtual Memory allocate_on_host(std::int64_t bytes) = 0;
  /// Compiles the kernels that are new, and keeps them as long as the device.
  virtual void load(std::span<const Launch> launches) = 0;
  /// The kernels must be loaded.
  virtual std::unique_ptr<Sequence> prepare(std::span<const Launch> launches) = 0;

  /// Whether the address is in memory of a device, and not of the host.
  virtual bool holds(const void* address) = 0;
  /// Copies are queued too. With pageable host memory they may block, and that source is free once `write` returns.
  virtual void write(const Region& to, const void* from) = 0;
  virtual void read(const Region& from, void* to) = 0;
  virtual void fill(const Region& to, std::uint32_t word) = 0;
  /// Waits for both devices. `source` has the same driver.
  virtual void copy(const Region& to, Device& source, const Region& from) = 0;

  virtual void wait() = 0;
  /// The seconds that the device spends on the work that `queue` queues, by its own events. Waits for that work.
  virtual double time(const std::function<void()>& queue) = 0;
};

/// `target` is the Halide target of the code that is to run.
std::shared_ptr<Device> open_cuda(const std::string& target, const halograd_options& options);
std::shared_ptr<Device> open_opencl(const std::string& target, const halograd_options& options);
/// Opens the device through the driver that the target names.
std::shared_ptr<Device> open_device(const std::string& target);

/// The words of the record by which checks on a device stop all later stores, and tell the host why. After them comes
/// a word for each action, in which its blocks may count themselves as they finish. The last sets it to 0 again.
enum StatusWord : std::uint8_t {
  stopped_word,    ///< 0, or one more than the number of the action whose check failed
  may_go_on_word,  ///< not 0 if the failed check only skips its own call
  skipped_word,    ///< a copy of `stopped_word` from the end of the last call that may skip
  non_finite_word, ///< not 0 once a kernel has stored NaN or infinity in a tensor that must stay finite
  position_word,
  limit_word,
  value_low_word,
  value_high_word,
  status_words
};

} // namespace halograd::runtime
