// A Device on CUDA's driver API.

#include <array>
#include <map>
#include <optional>

#include "backends/runtime/device/cuda_staging.h"

namespace halograd::runtime::cuda {
namespace {

int find_device(int ordinal) {
  int count = 0;
  const Result started = driver().cuInit.unchecked(0);
  try {
    check(started == no_device ? success : started, "cuInit");
  } catch (const RuntimeError& error) {
    throw RuntimeError(HALOGRAD_NO_DEVICE, std::string("the NVIDIA driver does not start: ") + error.what());
  }
  if (started == success) driver().cuDeviceGetCount(&count);
  if (count == 0) throw RuntimeError(HALOGRAD_NO_DEVICE, "the NVIDIA driver finds no GPU");
  if (ordinal < 0 || ordinal >= count) {
    throw RuntimeError(HALOGRAD_NO_DEVICE, "there is no GPU number " + std::to_string(ordinal) +
                                               "; the NVIDIA driver finds " + std::to_string(count));
  }
  int device = 0;
  driver().cuDeviceGet(&device, ordinal);
  return device;
}

/// Fails if the device is older than the target.
DeviceInfo describe(int device, const std::string& target) {
  const auto attribute = [&](Attribute which) {
    int value = 0;
    driver().cuDeviceGetAttribute(&value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  driver().cuDeviceGetName(name.data(), static_cast<int>(name.size()) - 1, device);
  const int capability = 10 * attribute(capability_major) + attribute(capability_minor);
  const std::string feature = "cuda_capability_";
  if (const std::size_t at = target.find(feature); at != std::string::npos) {
    if (const int needed = std::stoi(target.substr(at + feature.size())); capability < needed) {
      throw RuntimeError(HALOGRAD_INCOMPATIBLE, std::string(name.data()) + " is sm_" + std::to_string(capability) +
                                                    ", and cannot run code for sm_" + std::to_string(needed));
    }
  }
  const int lanes = capability > 80 || capability == 61 ? 128 : 64; // f32 units in a multiprocessor
  return {.name = name.data(),
          .vendor = "nvidia",
          .capability = capability,
          .units = attribute(multiprocessors),
          .warp = attribute(warp_size),
          .block_threads = attribute(block_threads),
          .block_registers = attribute(block_registers),
          .block_shared_bytes = attribute(block_shared_bytes),
          .unit_shared_bytes = attribute(multiprocessor_shared_bytes),
          .l2_bytes = attribute(l2_bytes),
          .gflops = 2e-6 * lanes * attribute(multiprocessors) * attribute(clock_khz),
          .memory_gbps = 2e-6 * attribute(memory_clock_khz) * attribute(memory_bus_bits) / 8};
}

struct Kernel {
  std::shared_ptr<void> module;
  Handle function = nullptr;
};

class Launches : public Sequence {
public:
  Launches(const Context& context, Handle stream, std::span<const Launch> launches,
           const std::map<std::string, Kernel>& kernels)
      : context_(context), stream_(stream), calls_(launches.size()) {
    for (std::size_t i = 0; i < launches.size(); ++i) {
      const Launch& launch = launches[i];
      Call& call = calls_[i];
      call = {kernels.at(launch.symbol).function, static_cast<unsigned>(launch.blocks),
              static_cast<unsigned>(launch.threads), static_cast<unsigned>(launch.shared_bytes), launch.number};
      for (const Region& buffer : launch.buffers) call.addresses.push_back(address_of(buffer));
      for (Address& address : call.addresses) call.parameters.push_back(&address);
      call.parameters.push_back(&call.number);
    }
  }

  /// Without effect if the driver declines to make graphs.
  void make_graph(const std::vector<std::vector<std::size_t>>& dependencies) {
    context_.during([&] {
      Handle graph = nullptr;
      const Result created = driver().cuGraphCreate.unchecked(&graph, 0U);
      if (created == not_supported) return;
      check(created, "cuGraphCreate");
      const auto owned_graph = context_.own(graph, driver().cuGraphDestroy.unchecked);
      std::vector<Handle> nodes(calls_.size());
      for (std::size_t i = 0; i < calls_.size(); ++i) {
        Call& call = calls_[i];
        const KernelNode node{call.function,     {call.blocks, 1, 1},    {call.threads, 1, 1},
                              call.shared_bytes, call.parameters.data(), nullptr};
        std::vector<Handle> before;
        for (const std::size_t earlier : dependencies[i]) before.push_back(nodes[earlier]);
        driver().cuGraphAddKernelNode(&nodes[i], graph, before.data(), before.size(), &node);
      }
      Handle ready = nullptr;
      driver().cuGraphInstantiateWithFlags(&ready, graph, 0ULL);
      graph_ = context_.own(ready, driver().cuGraphExecDestroy.unchecked);
    });
  }

  void queue_all() override {
    context_.during([&] {
      if (graph_) return driver().cuGraphLaunch(graph_.get(), stream_);
      for (Call& call : calls_) launch(call);
    });
  }

  void queue(std::size_t number) override {
    context_.during([&] { launch(calls_.at(number)); });
  }

private:
  struct Call {
    Handle function;
    unsigned blocks;
    unsigned threads;
    unsigned shared_bytes;
    std::int32_t number;
    std::vector<Address> addresses;
    std::vector<void*> parameters;
  };

  void launch(Call& call) const {
    driver().cuLaunchKernel(call.function, call.blocks, 1U, 1U, call.threads, 1U, 1U, call.shared_bytes, stream_,
                            call.parameters.data(), nullptr);
  }

  const Context& context_;
  Handle stream_;
  std::vector<Call> calls_;
  std::shared_ptr<void> graph_;
};

class Gpu : public Device {
public:
  Gpu(int device, const std::string& target, const halograd_options& options)
      : info_(describe(device, target)), context_(device), stream_(options.stream),
        uses_graphs_(options.plain_launches == 0 && driver().has_graphs) {}

  const DeviceInfo& info() const override { return info_; }

  Memory allocate(std::int64_t bytes) override {
    Memory memory;
    context_.during([&] {
      Address address = 0;
      check(driver().cuMemAlloc_v2.unchecked(&address, bytes), "cuMemAlloc_v2",
            ", for " + std::to_string(bytes) + " bytes on " + info_.name);
      memory = context_.own(reinterpret_cast<void*>(address), // NOLINT(performance-no-int-to-ptr)
                            [](void* owned) { driver().cuMemFree_v2.unchecked(address_of(owned)); });
    });
    return memory;
  }

  Memory allocate_on_host(std::int64_t bytes) override { return context_.allocate_pinned(bytes); }

  void load(std::span<const Launch> launches) override {
    context_.during([&] {
      for (const Launch& launch : launches) {
        if (!kernels_.contains(launch.symbol)) kernels_.emplace(launch.symbol, compile(launch));
      }
    });
  }

  std::unique_ptr<Sequence> prepare(std::span<const Launch> launches) override {
    auto sequence = std::make_unique<Launches>(context_, stream_, launches, kernels_);
    if (uses_graphs_ && !launches.empty()) sequence->make_graph(dependencies_of(launches));
    return sequence;
  }

  bool holds(const void* address) override { return attribute_of(address, pointer_memory_type) == device_memory; }

  /// Kernels address a caller's block directly, which they cannot do in the memory of another GPU.
  void check_block(const void* block, int ordinal) const {
    if (attribute_of(block, pointer_is_managed) != 0) return;
    if (attribute_of(block, pointer_memory_type) != device_memory)
      throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, "a block for a GPU is not in device memory");
    if (const unsigned owner = attribute_of(block, pointer_device); owner != static_cast<unsigned>(ordinal)) {
      throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, "a block is in the memory of GPU " + std::to_string(owner) +
                                                        ", and the instance is on GPU " + std::to_string(ordinal));
    }
  }

  // Addresses are unified, so the driver tells the direction of a copy from them.
  void write(const Region& to, const void* from) override {
    const bool is_pageable = attribute_of(from, pointer_memory_type) == 0;
    if (!is_pageable) return move(address_of(to), address_of(from), to.bytes);
    if (!staging_) staging_.emplace(context_, stream_);
    staging_->write(address_of(to), static_cast<const std::byte*>(from), to.bytes);
  }
  void read(const Region& from, void* to) override { move(address_of(to), address_of(from), from.bytes); }

  void fill(const Region& to, std::uint32_t word) override {
    context_.during([&] { driver().cuMemsetD32Async(address_of(to), word, to.bytes / sizeof word, stream_); });
  }

  void copy(const Region& to, Device& source, const Region& from) override {
    source.wait();
    move(address_of(to), address_of(from), to.bytes);
    wait();
  }

  void wait() override {
    context_.during([&] { driver().cuStreamSynchronize(stream_); });
  }

  double time(const std::function<void()>& queue) override {
    float milliseconds = 0;
    context_.during([&] {
      for (std::shared_ptr<void>& event : events_) {
        if (!event) event = context_.make_event(0);
      }
      driver().cuEventRecord(events_[0].get(), stream_);
      queue();
      driver().cuEventRecord(events_[1].get(), stream_);
      driver().cuEventSynchronize(events_[1].get());
      driver().cuEventElapsedTime(&milliseconds, events_[0].get(), events_[1].get());
    });
    return 1e-3 * milliseconds;
  }

private:
  /// No option caps the registers: the PTX states its block size, and the compiler may use all that leaves.
  Kernel compile(const Launch& launch) const {
    std::array<char, 2048> log{};
    std::array<int, 2> options = {error_log, error_log_bytes};
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
    Handle module = nullptr;
    const Result result =
        driver().cuModuleLoadDataEx.unchecked(&module, launch.source, options.size(), options.data(), values.data());
    check(result, "cuModuleLoadDataEx", log[0] != '\0' ? std::string(": ") + log.data() : "");
    Kernel kernel{context_.own(module, driver().cuModuleUnload.unchecked)};
    driver().cuModuleGetFunction(&kernel.function, module, launch.symbol);
    if (launch.shared_bytes <= info_.block_shared_bytes) return kernel;
    // The driver keeps a KiB of a multiprocessor's shared memory for each block.
    if (const std::int64_t most = info_.unit_shared_bytes - 1024; launch.shared_bytes > most) {
      throw RuntimeError(HALOGRAD_INCOMPATIBLE, "a kernel was tuned for " + std::to_string(launch.shared_bytes) +
                                                    " bytes of shared memory, and " + info_.name + " has " +
                                                    std::to_string(most));
    }
    driver().cuFuncSetAttribute(kernel.function, most_dynamic_shared_bytes, launch.shared_bytes);
    return kernel;
  }

  /// The driver answers 0 for memory that it does not know.
  unsigned attribute_of(const void* address, int attribute) const {
    unsigned value = 0;
    void* answer = &value;
    context_.during([&] { driver().cuPointerGetAttributes(1U, &attribute, &answer, address_of(address)); });
    return value;
  }

  void move(Address to, Address from, std::size_t bytes) {
    context_.during([&] { driver().cuMemcpyAsync(to, from, bytes, stream_); });
  }

  DeviceInfo info_;
  Context context_;
  Handle stream_;
  bool uses_graphs_;
  std::map<std::string, Kernel> kernels_;
  std::array<std::shared_ptr<void>, 2> events_;
  std::optional<Staging> staging_; ///< made when it is first needed
};

} // namespace
} // namespace halograd::runtime::cuda

std::shared_ptr<halograd::runtime::Device> halograd::runtime::open_cuda(const std::string& target,
                                                                        const halograd_options& options) {
  const auto gpu = std::make_shared<cuda::Gpu>(cuda::find_device(options.device), target, options);
  for (const void* block : {options.weights, options.progress, options.workspace}) {
    if (block != nullptr) gpu->check_block(block, options.device);
  }
  return gpu;
}

const halograd_backend halograd_cuda = halograd::runtime::device_backend<halograd::runtime::open_cuda>;
