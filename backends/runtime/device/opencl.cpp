// A Device on OpenCL 1.2.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <algorithm>
#include <map>
#include <set>

#include "backends/runtime/device/device_engine.h"

namespace halograd::runtime::opencl {
namespace {

struct Driver {
  DriverLibrary library{"libOpenCL.so.1", "OpenCL loader"};

#define FUNCTION(name)                                                                                                 \
  decltype(&::name) name = library.required<decltype(::name)>(#name) // NOLINT(bugprone-macro-parentheses)
  FUNCTION(clBuildProgram);
  FUNCTION(clCreateBuffer);
  FUNCTION(clCreateCommandQueue);
  FUNCTION(clCreateContext);
  FUNCTION(clCreateKernel);
  FUNCTION(clCreateProgramWithSource);
  FUNCTION(clCreateSubBuffer);
  FUNCTION(clEnqueueFillBuffer);
  FUNCTION(clEnqueueNDRangeKernel);
  FUNCTION(clEnqueueReadBuffer);
  FUNCTION(clEnqueueWriteBuffer);
  FUNCTION(clFinish);
  FUNCTION(clGetDeviceIDs);
  FUNCTION(clGetDeviceInfo);
  FUNCTION(clGetEventProfilingInfo);
  FUNCTION(clGetPlatformIDs);
  FUNCTION(clGetProgramBuildInfo);
  FUNCTION(clReleaseCommandQueue);
  FUNCTION(clReleaseContext);
  FUNCTION(clReleaseEvent);
  FUNCTION(clReleaseKernel);
  FUNCTION(clReleaseMemObject);
  FUNCTION(clReleaseProgram);
  FUNCTION(clSetKernelArg);
#undef FUNCTION
};

const Driver& driver() {
  static const Driver& loaded = *new Driver; // never destroyed, since an instance may be a global too
  return loaded;
}

void check(cl_int result, const char* call, const std::string& detail = {}) {
  if (result == CL_SUCCESS) return;
  const bool is_memory =
      result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_HOST_MEMORY || result == CL_INVALID_BUFFER_SIZE;
  throw RuntimeError(is_memory ? HALOGRAD_OUT_OF_MEMORY : HALOGRAD_DEVICE_ERROR,
                     std::string(call) + " failed with OpenCL error " + std::to_string(result) +
                         (is_memory ? " (out of memory)" : "") + detail);
}

#define CHECKED(name, ...) check(driver().name(__VA_ARGS__), #name)

template <class Handle> using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// Calls a function that makes an object, and reports through its last parameter.
template <class Make, class Release, class... Arguments>
auto create(const char* call, Make make, Release release, Arguments... arguments) {
  cl_int result = CL_SUCCESS;
  const auto handle = make(arguments..., &result);
  check(result, call);
  return Owned<std::remove_const_t<decltype(handle)>>(handle, release);
}

#define CREATED(name, release, ...) create(#name, driver().name, driver().release, __VA_ARGS__)

template <class T> T property(cl_device_id device, cl_device_info which) {
  T value{};
  CHECKED(clGetDeviceInfo, device, which, sizeof value, &value, nullptr);
  return value;
}

bool is_gpu(cl_device_id device) {
  return (property<cl_device_type>(device, CL_DEVICE_TYPE) & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_CPU)) ==
         CL_DEVICE_TYPE_GPU;
}

/// The devices of all platforms are numbered with the GPUs first.
cl_device_id find_device(int ordinal) {
  constexpr cl_int no_platform = -1001; // CL_PLATFORM_NOT_FOUND_KHR, the loader's own
  constexpr cl_uint most = 64;
  std::vector<cl_platform_id> platforms(most);
  cl_uint count = 0;
  const cl_int listed = driver().clGetPlatformIDs(most, platforms.data(), &count);
  if (listed != no_platform) check(listed, "clGetPlatformIDs");
  platforms.resize(listed == CL_SUCCESS ? std::min(count, most) : 0);
  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : platforms) {
    std::vector<cl_device_id> own(most);
    const cl_int found = driver().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, most, own.data(), &count);
    if (found == CL_DEVICE_NOT_FOUND) continue;
    check(found, "clGetDeviceIDs");
    devices.insert(devices.end(), own.begin(), own.begin() + std::min(count, most));
  }
  std::stable_partition(devices.begin(), devices.end(), is_gpu);
  if (devices.empty()) throw RuntimeError(HALOGRAD_NO_DEVICE, "OpenCL finds no device");
  if (ordinal < 0 || ordinal >= std::ssize(devices)) {
    throw RuntimeError(HALOGRAD_NO_DEVICE, "there is no device number " + std::to_string(ordinal) + "; OpenCL finds " +
                                               std::to_string(devices.size()));
  }
  return devices[ordinal];
}

DeviceInfo describe(cl_device_id device) {
  const auto shared = static_cast<std::int64_t>(property<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE));
  const auto threads = property<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  const DeviceInfo usual;
  return {.name = property<std::array<char, 1024>>(device, CL_DEVICE_NAME).data(),
          .isa = is_gpu(device) ? "opencl" : "opencl-cpu",
          .units = static_cast<int>(property<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS)),
          .block_threads = static_cast<int>(std::min<std::size_t>(threads, usual.block_threads)),
          .block_shared_bytes = std::min(shared, usual.block_shared_bytes),
          .unit_shared_bytes = shared};
}

cl_mem buffer_of(const Region& region) { return static_cast<cl_mem>(region.memory); }

struct Queue {
  Owned<cl_command_queue> handle;
  bool timing = false;
  std::vector<Owned<cl_event>> events; ///< of the launches that are being timed
};

class Launches : public Sequence {
public:
  Launches(Queue& queue, std::span<const Launch> launches, const std::map<std::string, Owned<cl_program>>& programs)
      : queue_(queue) {
    for (const Launch& launch : launches) {
      const Owned<cl_kernel> kernel =
          CREATED(clCreateKernel, clReleaseKernel, programs.at(launch.symbol).get(), launch.symbol);
      cl_uint position = 0;
      for (const Region& region : launch.buffers) {
        cl_mem part = part_for(region);
        CHECKED(clSetKernelArg, kernel.get(), position++, sizeof(cl_mem), &part);
      }
      CHECKED(clSetKernelArg, kernel.get(), position++, sizeof launch.number, &launch.number);
      // Halide gives every kernel a last parameter for shared memory, which may not be empty.
      CHECKED(clSetKernelArg, kernel.get(), position, std::max(launch.shared_bytes, 16), nullptr);
      const auto threads = static_cast<std::size_t>(launch.threads);
      calls_.push_back({kernel, threads * launch.blocks, threads});
    }
  }

  void queue_all() override {
    for (std::size_t i = 0; i < calls_.size(); ++i) queue(i);
  }

  void queue(std::size_t number) override {
    const Call& call = calls_.at(number);
    cl_event event = nullptr;
    CHECKED(clEnqueueNDRangeKernel, queue_.handle.get(), call.kernel.get(), 1, nullptr, &call.all_threads,
            &call.threads, 0, nullptr, queue_.timing ? &event : nullptr);
    if (event != nullptr) queue_.events.emplace_back(event, driver().clReleaseEvent);
  }

private:
  struct Call {
    Owned<cl_kernel> kernel;
    std::size_t all_threads;
    std::size_t threads;
  };

  cl_mem part_for(const Region& region) {
    Owned<cl_mem>& part = parts_[{region.memory, region.offset, region.bytes}];
    const cl_buffer_region where{static_cast<std::size_t>(region.offset), static_cast<std::size_t>(region.bytes)};
    if (!part) {
      part = CREATED(clCreateSubBuffer, clReleaseMemObject, buffer_of(region), CL_MEM_READ_WRITE,
                     CL_BUFFER_CREATE_TYPE_REGION, &where);
    }
    return part.get();
  }

  Queue& queue_;
  std::map<std::tuple<void*, std::int64_t, std::int64_t>, Owned<cl_mem>> parts_;
  std::vector<Call> calls_;
};

class Gpu : public Device {
public:
  explicit Gpu(cl_device_id device)
      : device_(device), info_(describe(device)),
        context_(CREATED(clCreateContext, clReleaseContext, nullptr, 1, &device, nullptr, nullptr)),
        queue_{
            CREATED(clCreateCommandQueue, clReleaseCommandQueue, context_.get(), device, CL_QUEUE_PROFILING_ENABLE)} {}

  const DeviceInfo& info() const override { return info_; }

  Memory allocate(std::int64_t bytes) override {
    cl_int result = CL_SUCCESS;
    cl_mem memory = driver().clCreateBuffer(context_.get(), CL_MEM_READ_WRITE, bytes, nullptr, &result);
    check(result, "clCreateBuffer", ", for " + std::to_string(bytes) + " bytes on " + info_.name);
    return Owned<cl_mem>(memory, driver().clReleaseMemObject);
  }

  Memory allocate_on_host(std::int64_t bytes) override {
    const auto memory = std::make_shared<std::vector<std::byte>>(bytes);
    return {memory, memory->data()};
  }

  /// All in one program, since starting the compiler takes longer than a kernel does.
  void load(std::span<const Launch> launches) override {
    std::vector<const char*> sources;
    std::set<std::string_view> seen;
    for (const Launch& launch : launches) {
      check_fits(launch);
      if (!programs_.contains(launch.symbol) && seen.insert(launch.source).second) sources.push_back(launch.source);
    }
    if (sources.empty()) return;
    const Owned<cl_program> program =
        CREATED(clCreateProgramWithSource, clReleaseProgram, context_.get(), sources.size(), sources.data(), nullptr);
    std::string options = "-w -cl-denorms-are-zero";
    if ((property<cl_device_fp_config>(device_, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0)
      options += " -cl-fp32-correctly-rounded-divide-sqrt";
    const cl_int built = driver().clBuildProgram(program.get(), 1, &device_, options.c_str(), nullptr, nullptr);
    if (built != CL_SUCCESS) check(built, "clBuildProgram", ": " + build_log(program.get()));
    for (const Launch& launch : launches) programs_.emplace(launch.symbol, program);
  }

  std::unique_ptr<Sequence> prepare(std::span<const Launch> launches) override {
    return std::make_unique<Launches>(queue_, launches, programs_);
  }

  bool holds(const void*) override { return false; }

  void write(const Region& to, const void* from) override {
    CHECKED(clEnqueueWriteBuffer, queue_.handle.get(), buffer_of(to), CL_TRUE, to.offset, to.bytes, from, 0, nullptr,
            nullptr);
  }

  void read(const Region& from, void* to) override {
    CHECKED(clEnqueueReadBuffer, queue_.handle.get(), buffer_of(from), CL_TRUE, from.offset, from.bytes, to, 0, nullptr,
            nullptr);
  }

  void fill(const Region& to, std::uint32_t word) override {
    CHECKED(clEnqueueFillBuffer, queue_.handle.get(), buffer_of(to), &word, sizeof word, to.offset, to.bytes, 0,
            nullptr, nullptr);
  }

  /// Through the host, as the two may have different contexts.
  void copy(const Region& to, Device& source, const Region& from) override {
    std::vector<std::byte> piece(std::min<std::int64_t>(to.bytes, 4 << 20));
    for (std::int64_t done = 0; done < to.bytes; done += std::ssize(piece)) {
      const std::int64_t length = std::min(std::ssize(piece), to.bytes - done);
      source.read(from.part(done, length), piece.data());
      write(to.part(done, length), piece.data());
    }
  }

  void wait() override { CHECKED(clFinish, queue_.handle.get()); }

  double time(const std::function<void()>& queue) override {
    queue_.events.clear();
    queue_.timing = true;
    queue();
    queue_.timing = false;
    wait();
    double seconds = 0;
    for (const Owned<cl_event>& event : queue_.events) {
      cl_ulong start = 0;
      cl_ulong end = 0;
      CHECKED(clGetEventProfilingInfo, event.get(), CL_PROFILING_COMMAND_START, sizeof start, &start, nullptr);
      CHECKED(clGetEventProfilingInfo, event.get(), CL_PROFILING_COMMAND_END, sizeof end, &end, nullptr);
      seconds += 1e-9 * static_cast<double>(end - start);
    }
    return seconds;
  }

private:
  void check_fits(const Launch& launch) const {
    if (launch.threads <= info_.block_threads && launch.shared_bytes <= info_.block_shared_bytes) return;
    const auto group = [](std::int64_t threads, std::int64_t bytes) {
      return std::to_string(threads) + " threads and " + std::to_string(bytes) + " bytes of local memory";
    };
    throw RuntimeError(HALOGRAD_INCOMPATIBLE, "a kernel is scheduled for groups of " +
                                                  group(launch.threads, launch.shared_bytes) + ", and " + info_.name +
                                                  " allows " + group(info_.block_threads, info_.block_shared_bytes) +
                                                  "; compile the library for this device");
  }

  std::string build_log(cl_program program) const {
    std::size_t size = 0;
    CHECKED(clGetProgramBuildInfo, program, device_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &size);
    std::vector<char> log(size + 1);
    CHECKED(clGetProgramBuildInfo, program, device_, CL_PROGRAM_BUILD_LOG, size, log.data(), nullptr);
    return log.data();
  }

  cl_device_id device_;
  DeviceInfo info_;
  Owned<cl_context> context_;
  Queue queue_;
  std::map<std::string, Owned<cl_program>> programs_;
};

} // namespace
} // namespace halograd::runtime::opencl

std::shared_ptr<halograd::runtime::Device> halograd::runtime::open_opencl(const std::string&,
                                                                          const halograd_options& options) {
  if (options.stream != nullptr || options.weights != nullptr || options.progress != nullptr ||
      options.workspace != nullptr) {
    throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, "a library for OpenCL takes no stream or memory from its caller");
  }
  return std::make_shared<opencl::Gpu>(opencl::find_device(options.device));
}

const halograd_backend halograd_opencl = halograd::runtime::device_backend<halograd::runtime::open_opencl>;
