#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>
#include <stdexcept>

#include "backends/runtime/device/cuda_driver.h"
#include "test/backends/gpu/stand_in/ptx.h"
#include "test/backends/gpu/stand_in/stand_in.h"

using namespace halograd::runtime::cuda;

// Declaring them from the runtime's own list keeps the definitions below to the same signatures.
extern "C" {
#define DECLARE(name, parameters) Result name parameters;
HALOGRAD_CUDA_FUNCTIONS(DECLARE)
HALOGRAD_CUDA_GRAPH_FUNCTIONS(DECLARE)
#undef DECLARE
}

namespace stand_in {
namespace {

constexpr Result invalid_value = 1;
constexpr Address first_address = Address{1} << 56;

struct Object {
  virtual ~Object() = default;
};
struct Module : Object {
  std::map<std::string, ptx::Kernel> kernels;
};
struct Launch {
  const ptx::Kernel* kernel;
  unsigned blocks;
  unsigned threads;
  unsigned shared_bytes;
  std::vector<std::uint64_t> parameters;
  std::vector<std::size_t> dependencies; ///< in a graph
};
struct Stream : Object {};
struct Graph : Object {
  std::vector<Launch> launches;
};
struct ReadyGraph : Object {
  std::vector<Launch> launches;
};
struct Event : Object {
  std::optional<std::chrono::steady_clock::time_point> time;
};
struct PageLocked : Object {
  std::vector<std::byte> bytes;
};
struct Allocation {
  std::shared_ptr<std::byte> bytes;
  std::size_t size;
  int device;
};

struct State {
  Control control;
  bool started = false;
  int retained = 0;
  int pushed = 0;

  Address next_address = first_address;
  std::map<Address, Allocation> allocations;
  std::map<Handle, std::unique_ptr<Object>> objects;
  std::map<const ptx::Kernel*, unsigned>
      kernels; ///< of the modules that are loaded, with the shared memory that they may have
};

State& state() {
  static State& one = *new State;
  return one;
}

void require(bool holds, const char* rule) {
  if (!holds) throw std::runtime_error(rule);
}

enum Needs { nothing, a_start, a_context };

/// Counts a call, fails it if that is due, and turns a broken rule into an error.
template <class Body> Result call(const char* name, Needs needs, const Body& body) {
  Control& c = state().control;
  ++c.calls[name];
  if (c.failing_call >= 0 && c.failing_call-- == 0) {
    c.failed = name;
    return c.failure;
  }
  try {
    require(needs < a_start || state().started, "cuInit comes first");
    require(needs < a_context || (state().pushed > 0 && state().retained > 0), "a context must be current");

    if constexpr (std::is_void_v<decltype(body())>)
      return body(), success;
    else
      return body();
  } catch (const std::exception& error) {
    c.violations.push_back(std::string(name) + ": " + error.what());
    std::fprintf(stderr, "stand-in driver: %s\n", c.violations.back().c_str());
    return invalid_value;
  }
}

template <class T> T& make(Handle* handle) {
  auto owned = std::make_unique<T>();
  T& made = *owned;
  state().objects[*handle = &made] = std::move(owned);
  return made;
}

template <class T> T& live(Handle handle) {
  const auto found = state().objects.find(handle);
  T* const object = found != state().objects.end() ? dynamic_cast<T*>(found->second.get()) : nullptr;
  if (object == nullptr) throw std::runtime_error("a handle is not that of a live object of its kind");
  return *object;
}

template <class T> Result destroy(const char* name, Handle handle) {
  return call(name, a_context, [&] { state().objects.erase(&live<T>(handle)); });
}

std::byte* device_bytes(Address address, std::size_t size) {
  auto found = state().allocations.upper_bound(address);
  require(found != state().allocations.begin(), "an address is in no live allocation");
  --found;
  require(address - found->first + size <= found->second.size, "an address is in no live allocation");
  return found->second.bytes.get() + (address - found->first);
}

/// Null is the default stream.
void use_stream(Handle stream) {
  if (stream != nullptr) live<Stream>(stream);
  state().control.streams.insert(stream);
}

bool is_page_locked(Address address) {
  auto found = state().objects.upper_bound(reinterpret_cast<Handle>(address)); // NOLINT(performance-no-int-to-ptr)
  const auto* const memory =
      found != state().objects.begin() ? dynamic_cast<PageLocked*>((--found)->second.get()) : nullptr;
  return memory != nullptr && address - reinterpret_cast<Address>(found->first) < memory->bytes.size();
}

void check_arguments(const Launch& launch) {
  require(state().kernels.contains(launch.kernel), "a kernel's module is not loaded");
  for (std::size_t i = 0; i < launch.parameters.size(); ++i) {
    if (launch.kernel->parameter_bytes[i] == sizeof(Address)) device_bytes(launch.parameters[i], 1);
  }
}

void perform(const Launch& launch) {
  check_arguments(launch);
  ++state().control.kernels;
  if (state().control.runs_kernels)
    ptx::run(*launch.kernel, launch.blocks, launch.threads, launch.shared_bytes, launch.parameters, device_bytes);
}

Launch launch_of(const KernelNode& node) {
  const auto& [function, grid, block, shared_bytes, parameters, extra] = node;
  Launch launch{static_cast<const ptx::Kernel*>(function), grid[0], block[0], shared_bytes};
  require(state().kernels.contains(launch.kernel), "this is no kernel of a loaded module");
  require(grid[1] * grid[2] * block[1] * block[2] == 1 && extra == nullptr, "the stand-in knows only one dimension");
  require(grid[0] >= 1 && grid[0] <= INT32_MAX && block[0] >= 1 && block[0] <= 1024,
          "the grid or the block is out of range");
  require(block[0] == launch.kernel->threads, "the block is not the one that the kernel requires");
  require(shared_bytes <= state().kernels.at(launch.kernel), "there is too much shared memory");
  require(launch.kernel->parameter_bytes.size() * sizeof(Address) <= 4096, "there are too many parameters");
  launch.parameters.resize(launch.kernel->parameter_bytes.size());
  for (std::size_t i = 0; i < launch.parameters.size(); ++i)
    std::memcpy(&launch.parameters[i], parameters[i], launch.kernel->parameter_bytes[i]);
  check_arguments(launch);
  return launch;
}

/// Runs the last launch first, as far as it does not depend on others.
void perform_graph(const std::vector<Launch>& launches) {
  std::vector<long> paths(launches.size()); // the longest one to each launch that has run
  const std::function<long(std::size_t)> path_to = [&](std::size_t number) {
    if (paths[number] > 0) return paths[number];
    long longest = 0;
    for (const std::size_t earlier : launches[number].dependencies) longest = std::max(longest, path_to(earlier));
    perform(launches[number]);
    return paths[number] = longest + 1;
  };
  state().control.longest_path = 0;
  for (std::size_t number = launches.size(); number-- > 0;)
    state().control.longest_path = std::max(state().control.longest_path, path_to(number));
}

} // namespace

Control& control() { return state().control; }
std::size_t live_objects() {
  return state().allocations.size() + state().objects.size() + state().retained + state().pushed;
}
void reset() { state() = {}; }

} // namespace stand_in

using namespace stand_in;

Result cuInit(unsigned flags) {
  return call("cuInit", nothing, [&] {
    require(flags == 0, "the flags must be 0");
    state().started = control().devices > 0;
    return state().started ? success : no_device;
  });
}

Result cuGetErrorName(Result result, const char** text) {
  *text = result == out_of_memory   ? "CUDA_ERROR_OUT_OF_MEMORY"
          : result == invalid_value ? "CUDA_ERROR_INVALID_VALUE"
                                    : "CUDA_ERROR_UNKNOWN";
  return success;
}

Result cuGetErrorString(Result result, const char** text) {
  *text = result == out_of_memory ? "out of memory" : "from the stand-in";
  return success;
}

Result cuDeviceGetCount(int* count) {
  return call("cuDeviceGetCount", a_start, [&] { *count = control().devices; });
}

Result cuDeviceGet(int* device, int ordinal) {
  return call("cuDeviceGet", a_start, [&] {
    require(ordinal >= 0 && ordinal < control().devices, "there is no such device");
    *device = ordinal;
  });
}

Result cuDeviceGetName(char* name, int size, int) {
  return call("cuDeviceGetName", a_start, [&] { std::snprintf(name, size, "Stand-in GPU"); });
}

Result cuDeviceGetAttribute(int* value, int which, int) {
  return call("cuDeviceGetAttribute", a_start, [&] {
    const std::map<int, int> attributes = {{block_threads, 1024},
                                           {block_shared_bytes, 48 << 10},
                                           {warp_size, 32},
                                           {block_registers, 65536},
                                           {clock_khz, 1'410'000},
                                           {multiprocessors, 108},
                                           {memory_clock_khz, 1'215'000},
                                           {memory_bus_bits, 5120},
                                           {l2_bytes, 40 << 20},
                                           {capability_major, control().capability / 10},
                                           {capability_minor, control().capability % 10},
                                           {multiprocessor_shared_bytes, control().unit_shared_bytes}};
    *value = attributes.at(which);
  });
}

Result cuDevicePrimaryCtxRetain(Handle* context, int) {
  return call("cuDevicePrimaryCtxRetain", a_start, [&] {
    ++state().retained;
    *context = &state();
  });
}

Result cuDevicePrimaryCtxRelease_v2(int) {
  return call("cuDevicePrimaryCtxRelease_v2", a_start, [&] { require(state().retained-- > 0, "it is not retained"); });
}

Result cuCtxPushCurrent_v2(Handle context) {
  return call("cuCtxPushCurrent_v2", a_start, [&] {
    require(context == &state() && state().retained > 0, "this is not the primary context");
    ++state().pushed;
  });
}

Result cuCtxPopCurrent_v2(Handle* context) {
  return call("cuCtxPopCurrent_v2", a_context, [&] {
    --state().pushed;
    *context = &state();
  });
}

Result cuMemAlloc_v2(Address* address, std::size_t size) {
  return call("cuMemAlloc_v2", a_context, [&]() -> Result {
    std::size_t used = size;
    for (const auto& [start, allocation] : state().allocations) used += allocation.size;
    if (used > control().memory_bytes) return out_of_memory;
    void* const pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(pages != MAP_FAILED, "the size is 0, or too much for the host");
    std::memset(pages, 0xFF, std::min<std::size_t>(size, 16 << 20)); // new memory holds anything
    *address = state().next_address;
    state().next_address += (size / 256 + 2) * 256;
    state().allocations[*address] = {{static_cast<std::byte*>(pages), [size](std::byte* at) { munmap(at, size); }},
                                     size,
                                     control().allocating_device};
    return success;
  });
}

Result cuMemFree_v2(Address address) {
  return call("cuMemFree_v2", a_context,
              [&] { require(state().allocations.erase(address) == 1, "this is no allocation"); });
}

Result cuMemAllocHost_v2(void** address, std::size_t size) {
  return call("cuMemAllocHost_v2", a_context, [&] {
    auto owned = std::make_unique<PageLocked>();
    owned->bytes.resize(size);
    *address = owned->bytes.data();
    state().objects[*address] = std::move(owned);
  });
}

Result cuMemFreeHost(void* address) {
  return call("cuMemFreeHost", a_context, [&] {
    live<PageLocked>(address);
    state().objects.erase(address);
  });
}

Result cuMemcpyAsync(Address to, Address from, std::size_t size, Handle stream) {
  return call("cuMemcpyAsync", a_context, [&] {
    use_stream(stream);
    require(from >= first_address || is_page_locked(from), "a pageable source may be read after the call has returned");
    const auto bytes = [&](Address address, long& counted) {
      if (address >= first_address) return device_bytes(address, size);
      counted += static_cast<long>(size);
      return reinterpret_cast<std::byte*>(address); // NOLINT(performance-no-int-to-ptr)
    };
    std::memcpy(bytes(to, control().bytes_to_host), bytes(from, control().bytes_from_host), size);
  });
}

Result cuMemsetD32Async(Address to, unsigned word, std::size_t count, Handle stream) {
  return call("cuMemsetD32Async", a_context, [&] {
    use_stream(stream);
    require(to % sizeof word == 0, "the address is not aligned");
    std::fill_n(reinterpret_cast<unsigned*>(device_bytes(to, count * sizeof word)), count, word);
  });
}

Result cuPointerGetAttributes(unsigned count, int* attributes, void** answers, Address address) {
  return call("cuPointerGetAttributes", a_start, [&] {
    require(count == 1, "the stand-in answers one question at a time");
    constexpr unsigned host_memory = 1;
    const bool is_on_device = address >= first_address;
    const std::map<int, unsigned> known = {
        {pointer_memory_type, is_on_device              ? device_memory
                              : is_page_locked(address) ? host_memory
                                                        : 0},
        {pointer_is_managed, 0},
        {pointer_device, is_on_device ? std::prev(state().allocations.upper_bound(address))->second.device : 0}};
    *static_cast<unsigned*>(answers[0]) = known.at(attributes[0]);
  });
}

Result cuModuleLoadDataEx(Handle* module, const void* text, unsigned count, int* options, void**) {
  return call("cuModuleLoadDataEx", a_context, [&] {
    // The tests that look for spills assemble the PTX without options.
    for (const int option : std::span(options, count))
      require(option == error_log || option == error_log_bytes, "an option changes how the PTX is compiled");
    std::map<std::string, ptx::Kernel> kernels = ptx::parse(static_cast<const char*>(text));
    Module& made = make<Module>(module);
    made.kernels = std::move(kernels);
    for (const auto& [name, kernel] : made.kernels) state().kernels[&kernel] = 48 << 10;
  });
}

Result cuModuleUnload(Handle module) {
  return call("cuModuleUnload", a_context, [&] {
    for (const auto& [name, kernel] : live<Module>(module).kernels) state().kernels.erase(&kernel);
    state().objects.erase(module);
  });
}

Result cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  return call("cuModuleGetFunction", a_context, [&] { *function = &live<Module>(module).kernels.at(name); });
}

Result cuFuncSetAttribute(Handle function, int attribute, int value) {
  return call("cuFuncSetAttribute", a_context, [&] {
    require(attribute == most_dynamic_shared_bytes && value <= control().unit_shared_bytes - 1024,
            "there is not that much shared memory");
    state().kernels.at(static_cast<const ptx::Kernel*>(function)) = value;
  });
}

Result cuLaunchKernel(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned shared_bytes, Handle stream, void** parameters,
                      void** extra) {
  return call("cuLaunchKernel", a_context, [&] {
    use_stream(stream);
    perform(
        launch_of({function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters, extra}));
  });
}

Result cuStreamCreate(Handle* stream, unsigned) {
  return call("cuStreamCreate", a_context, [&] { make<Stream>(stream); });
}

Result cuStreamDestroy_v2(Handle stream) { return destroy<Stream>("cuStreamDestroy_v2", stream); }

Result cuStreamSynchronize(Handle stream) {
  return call("cuStreamSynchronize", a_context, [&] { use_stream(stream); });
}

Result cuEventCreate(Handle* event, unsigned) {
  return call("cuEventCreate", a_context, [&] { make<Event>(event); });
}

Result cuEventDestroy_v2(Handle event) { return destroy<Event>("cuEventDestroy_v2", event); }

Result cuEventRecord(Handle event, Handle stream) {
  return call("cuEventRecord", a_context, [&] {
    use_stream(stream);
    live<Event>(event).time = std::chrono::steady_clock::now();
  });
}

Result cuEventSynchronize(Handle event) {
  return call("cuEventSynchronize", a_context, [&] { live<Event>(event); });
}

Result cuEventElapsedTime(float* milliseconds, Handle start, Handle end) {
  return call("cuEventElapsedTime", a_context, [&] {
    const auto time = [](Handle event) { return live<Event>(event).time.value(); };
    *milliseconds = std::chrono::duration<float, std::milli>(time(end) - time(start)).count();
  });
}

Result cuGraphCreate(Handle* graph, unsigned) {
  return call("cuGraphCreate", a_context,
              [&] { return control().has_graphs ? (make<Graph>(graph), success) : not_supported; });
}

// A node's handle is one more than its number.
Result cuGraphAddKernelNode(Handle* node, Handle graph, const Handle* dependencies, std::size_t count,
                            const KernelNode* kernel) {
  return call("cuGraphAddKernelNode", a_context, [&] {
    std::vector<Launch>& launches = live<Graph>(graph).launches;
    Launch launch = launch_of(*kernel);
    for (Handle earlier : std::span(dependencies, count)) {
      const std::size_t number = reinterpret_cast<std::size_t>(earlier) - 1;
      require(number < launches.size() && std::ranges::count(launch.dependencies, number) == 0,
              "a dependency is no node of the graph, or is given twice");
      launch.dependencies.push_back(number);
    }
    launches.push_back(std::move(launch));
    *node = reinterpret_cast<Handle>(launches.size()); // NOLINT(performance-no-int-to-ptr)
  });
}

Result cuGraphInstantiateWithFlags(Handle* ready, Handle graph, unsigned long long) {
  return call("cuGraphInstantiateWithFlags", a_context,
              [&] { make<ReadyGraph>(ready).launches = live<Graph>(graph).launches; });
}

Result cuGraphDestroy(Handle graph) { return destroy<Graph>("cuGraphDestroy", graph); }
Result cuGraphExecDestroy(Handle graph) { return destroy<ReadyGraph>("cuGraphExecDestroy", graph); }

Result cuGraphLaunch(Handle graph, Handle stream) {
  return call("cuGraphLaunch", a_context, [&] {
    use_stream(stream);
    perform_graph(live<ReadyGraph>(graph).launches);
  });
}
