// A Device on CUDA's driver API.

#include <array>
#include <map>

#include "backends/runtime/device/cuda_driver.h"
#include "backends/runtime/device/device_engine.h"

namespace halograd::runtime::cuda {
namespace {

/// A function of the driver. Calling it checks the result.
template <class Signature> struct Entry {
  Signature* unchecked;
  const char* name;

  template <class... Arguments> void operator()(Arguments... arguments) const;
};

struct Driver {
  DriverLibrary library{"libcuda.so.1", "NVIDIA driver"};
  bool has_graphs = true;

  template <class Signature> Signature* for_graphs(const char* name) {
    auto* const function = library.optional<Signature>(name);
    has_graphs = has_graphs && function != nullptr;
    return function;
  }

  // NOLINTBEGIN(bugprone-macro-parentheses)
#define REQUIRED(name, parameters) Entry<Result parameters> name{library.required<Result parameters>(#name), #name};
#define OPTIONAL(name, parameters) Entry<Result parameters> name{for_graphs<Result parameters>(#name), #name};
  // NOLINTEND(bugprone-macro-parentheses)
  HALOGRAD_CUDA_FUNCTIONS(REQUIRED)
  HALOGRAD_CUDA_GRAPH_FUNCTIONS(OPTIONAL)
#undef REQUIRED
#undef OPTIONAL
};

const Driver& driver() {
  static const Driver& loaded = *new Driver; // never destroyed, since an instance may be a global too
  return loaded;
}

void check(Result result, const char* call, const std::string& detail = {}) {
  if (result == success) return;
  const auto text = [&](const auto& describe, std::string otherwise) {
    const char* given = nullptr;
    return describe.unchecked(result, &given) == success && given != nullptr ? given : std::move(otherwise);
  };
  throw RuntimeError(result == out_of_memory ? HALOGRAD_OUT_OF_MEMORY : HALOGRAD_DEVICE_ERROR,
                     std::string(call) + " failed with " + text(driver().cuGetErrorName, std::to_string(result)) +
                         " (" + text(driver().cuGetErrorString, "unknown") + ")" + detail);
}

template <class Signature>
template <class... Arguments>
void Entry<Signature>::operator()(Arguments... arguments) const {
  check(unchecked(arguments...), name);
}

Address address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }
Address address_of(const Region& region) { return address_of(region.memory) + region.offset; }

/// A device's primary context, which the CUDA runtime and so the rest of an app use too.
class Context {
public:
  explicit Context(int device) : device_(device) { driver().cuDevicePrimaryCtxRetain(&handle_, device); }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the driver
  ~Context() { driver().cuDevicePrimaryCtxRelease_v2.unchecked(device_); }

  /// Makes the context current only during `action`, so that the caller's own context stays.
  template <class Action> void during(const Action& action) const {
    driver().cuCtxPushCurrent_v2(handle_);
    Handle popped = nullptr;
    try {
      action();
    } catch (...) {
      driver().cuCtxPopCurrent_v2.unchecked(&popped);
      throw;
    }
    driver().cuCtxPopCurrent_v2(&popped);
  }

  /// Wraps a handle so that `destroy` releases it. A failure to do so cannot be reported.
  template <class Destroy> std::shared_ptr<void> own(Handle handle, Destroy destroy) const {
    return {handle, [context = handle_, destroy](Handle owned) {
              Handle popped = nullptr;
              if (owned == nullptr || driver().cuCtxPushCurrent_v2.unchecked(context) != success) return;
              destroy(owned);
              driver().cuCtxPopCurrent_v2.unchecked(&popped);
            }};
  }

private:
  int device_;
  Handle handle_ = nullptr;
};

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
      call = {kernels.at(launch.symbol).function, launch.blocks, launch.threads, launch.number};
      for (const Region& buffer : launch.buffers) call.addresses.push_back(address_of(buffer));
      for (Address& address : call.addresses) call.parameters.push_back(&address);
      call.parameters.push_back(&call.number);
    }
  }

  /// Captures on a stream of its own, because the caller's may be the default stream, which cannot be captured.
  void capture() {
    context_.during([&] {
      Handle stream = nullptr;
      driver().cuStreamCreate(&stream, non_blocking_stream);
      const auto owned_stream = context_.own(stream, driver().cuStreamDestroy_v2.unchecked);
      if (!is_supported(driver().cuStreamBeginCapture_v2, stream, capture_thread_local)) return;
      Result launched = success;
      for (std::size_t i = 0; i < calls_.size() && launched == success; ++i) launched = launch(calls_[i], stream);
      Handle graph = nullptr;
      const Result ended = driver().cuStreamEndCapture.unchecked(stream, &graph);
      const auto owned_graph = context_.own(graph, driver().cuGraphDestroy.unchecked);
      if (!is_supported(launched, "cuLaunchKernel") || !is_supported(ended, "cuStreamEndCapture")) return;
      Handle ready = nullptr;
      if (is_supported(driver().cuGraphInstantiateWithFlags, &ready, graph, 0ULL))
        graph_ = context_.own(ready, driver().cuGraphExecDestroy.unchecked);
    });
  }

  void queue_all() override {
    context_.during([&] {
      if (graph_) return driver().cuGraphLaunch(graph_.get(), stream_);
      for (Call& call : calls_) check(launch(call, stream_), "cuLaunchKernel");
    });
  }

  void queue(std::size_t number) override {
    context_.during([&] { check(launch(calls_.at(number), stream_), "cuLaunchKernel"); });
  }

private:
  struct Call {
    Handle function;
    std::int32_t blocks;
    std::int32_t threads;
    std::int32_t number;
    std::vector<Address> addresses;
    std::vector<void*> parameters;
  };

  /// Shared memory is declared in the PTX, so a launch asks for none.
  static Result launch(Call& call, Handle stream) {
    return driver().cuLaunchKernel.unchecked(call.function, call.blocks, 1, 1, call.threads, 1, 1, 0, stream,
                                             call.parameters.data(), nullptr);
  }

  /// False if the driver declines to make a graph. Any other failure is an error.
  static bool is_supported(Result result, const char* call) {
    if (result == not_supported || (result >= first_capture_error && result <= last_capture_error)) return false;
    check(result, call);
    return true;
  }
  template <class Signature, class... Arguments>
  static bool is_supported(const Entry<Signature>& entry, Arguments... arguments) {
    return is_supported(entry.unchecked(arguments...), entry.name);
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

  Memory allocate_on_host(std::int64_t bytes) override {
    Memory memory;
    context_.during([&] {
      void* address = nullptr;
      driver().cuMemAllocHost_v2(&address, bytes);
      memory = context_.own(address, driver().cuMemFreeHost.unchecked);
    });
    return memory;
  }

  void load(std::span<const Launch> launches) override {
    context_.during([&] {
      for (const Launch& launch : launches) {
        if (!kernels_.contains(launch.symbol)) kernels_.emplace(launch.symbol, compile(launch));
      }
    });
  }

  std::unique_ptr<Sequence> prepare(std::span<const Launch> launches) override {
    auto sequence = std::make_unique<Launches>(context_, stream_, launches, kernels_);
    if (uses_graphs_ && !launches.empty()) sequence->capture();
    return sequence;
  }

  bool holds(const void* address) override {
    int attribute = pointer_memory_type;
    unsigned type = 0;
    void* answer = &type;
    context_.during([&] { driver().cuPointerGetAttributes(1U, &attribute, &answer, address_of(address)); });
    return type == device_memory;
  }

  // Addresses are unified, so the driver tells the direction of a copy from them.
  void write(const Region& to, const void* from) override { move(address_of(to), address_of(from), to.bytes); }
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
        if (event) continue;
        Handle made = nullptr;
        driver().cuEventCreate(&made, 0U);
        event = context_.own(made, driver().cuEventDestroy_v2.unchecked);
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
    return kernel;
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
};

} // namespace
} // namespace halograd::runtime::cuda

std::shared_ptr<halograd::runtime::Device> halograd::runtime::open_cuda(const std::string& target,
                                                                        const halograd_options& options) {
  const auto gpu = std::make_shared<cuda::Gpu>(cuda::find_device(options.device), target, options);
  for (const void* block : {options.weights, options.progress, options.workspace}) {
    if (block != nullptr && !gpu->holds(block))
      throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, "a block for a GPU is not in device memory");
  }
  return gpu;
}

const halograd_backend halograd_cuda = halograd::runtime::device_backend<halograd::runtime::open_cuda>;
