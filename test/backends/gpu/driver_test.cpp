// Generated CUDA libraries, used as an app uses them, on the stand-in driver.

#include <unistd.h>

#include <cmath>
#include <cstring>
#include <filesystem>
#include <numeric>

#include <catch2/catch.hpp>

#include "backends/runtime/device/cuda_driver.h"
#include "backends/runtime/device/device.h"
#include "backends/runtime/include/halograd/program_table.h"
#include "cnn_cuda.h"
#include "gpt_cuda.h"
#include "mlp_cuda.h"
#include "on_cpu.h"
#include "on_gpu.h"
#include "resnet_cuda.h"
#include "shortlist_cuda.h"
#include "test/backends/gpu/stand_in/stand_in.h"
#include "tiny_cuda.h"
#include "two_tower_cuda.h"

using namespace halograd::runtime::cuda;

extern "C" {
#define DECLARE(name, parameters) Result name parameters;
HALOGRAD_CUDA_FUNCTIONS(DECLARE)
#undef DECLARE
}

namespace {

using Catch::Contains;
using halograd::RuntimeError;
using stand_in::control;
using Floats = std::vector<float>;
using Labels = std::vector<std::int32_t>;

/// Each test starts with a new driver, and must leave it without a broken rule or a live object.
struct Driver {
  Driver() { stand_in::reset(); }
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver() {
    CAPTURE(control().violations);
    CHECK(control().violations.empty());
    CHECK(stand_in::live_objects() == 0);
  }
};

Floats examples(int seed, std::size_t count = 4) {
  Floats x(5 * count);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<float>(i + 31 * seed));
  return x;
}

const Labels labels = {0, 2, 1, 2};

void require_same_tensors(halograd::Model& a, halograd::Model& b, double margin) {
  for (const halograd_tensor_info& info : a.tensors()) {
    CAPTURE(info.name);
    if (info.type == HALOGRAD_F32)
      REQUIRE_THAT(a.get(info.name), Catch::Approx(b.get(info.name)).epsilon(0).margin(margin));
    if (info.type == HALOGRAD_I64) REQUIRE(a.get<std::int64_t>(info.name) == b.get<std::int64_t>(info.name));
  }
}

std::pair<halograd_status, std::string> failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const RuntimeError& error) {
    return {error.status(), error.what()};
  }
  return {HALOGRAD_OK, ""};
}

void require_failure(halograd_status status, const std::string& text, const std::function<void()>& action) {
  const auto [got, message] = failure_of(action);
  CHECK(got == status);
  CHECK_THAT(message, Contains(text));
}

/// What an app that uses CUDA itself has: the primary context, a stream and memory.
class App {
public:
  App() {
    Handle context = nullptr;
    REQUIRE((cuInit(0) | cuDevicePrimaryCtxRetain(&context, 0)) == success);
    REQUIRE(cuCtxPushCurrent_v2(context) == success);
    REQUIRE(cuStreamCreate(&stream, 0) == success);
  }
  App(const App&) = delete;
  App& operator=(const App&) = delete;
  ~App() {
    Handle context = nullptr;
    for (const Address address : allocations_) cuMemFree_v2(address);
    cuStreamDestroy_v2(stream);
    cuCtxPopCurrent_v2(&context);
    cuDevicePrimaryCtxRelease_v2(0);
  }

  template <class T> std::span<T> on_device(const std::vector<T>& values) {
    REQUIRE(cuMemAlloc_v2(&allocations_.emplace_back(), values.size() * sizeof(T)) == success);
    const std::span copy(reinterpret_cast<T*>(allocations_.back()), values.size()); // NOLINT(performance-no-int-to-ptr)
    move(copy.data(), values.data(), copy.size_bytes(), true);
    return copy;
  }

  Floats on_host(std::span<const float> values) const {
    Floats copy(values.size());
    move(copy.data(), values.data(), values.size_bytes(), false);
    return copy;
  }

  Handle stream = nullptr;

private:
  void move(void* to, const void* from, std::size_t bytes, bool is_to_device) const {
    void* pinned = nullptr;
    REQUIRE(cuMemAllocHost_v2(&pinned, bytes + 1) == success);
    if (is_to_device) from = std::memcpy(pinned, from, bytes);
    REQUIRE(cuMemcpyAsync(reinterpret_cast<Address>(to), reinterpret_cast<Address>(from), bytes, stream) == success);
    REQUIRE(cuMemFreeHost(pinned) == success);
  }

  std::vector<Address> allocations_;
};

} // namespace

TEST_CASE_METHOD(Driver, "a steady step of each workload is one graph, and neither allocates nor reads back") {
  const halograd_program* program =
      GENERATE(&tiny_cuda_program, &mlp_cuda_program, &cnn_cuda_program, &resnet_cuda_program, &gpt_cuda_program,
               &two_tower_cuda_program, &shortlist_cuda_program);
  CAPTURE(program->name);
  control().runs_kernels = false; // at full size that would take minutes
  halograd::Model model(*program);
  CHECK(control().calls["cuMemAlloc_v2"] == 1);
  for (int number = 1; number < program->entry_count; ++number) {
    const halograd_entry& entry = program->entries[number];
    CAPTURE(entry.name);
    std::vector<std::vector<char>> storage;
    std::vector<const void*> inputs;
    long batch_bytes = 0;
    for (const halograd_port& port : std::span(entry.inputs, entry.input_count)) {
      inputs.push_back(storage.emplace_back(port.place.bytes).data());
      batch_bytes += port.place.bytes;
    }
    control() = {.runs_kernels = false, .violations = control().violations};
    for (int i = 0; i < 5; ++i)
      REQUIRE(halograd_run(model.handle(), program, number, inputs.data(), entry.batch, nullptr) == HALOGRAD_OK);
    CHECK(control().calls["cuGraphLaunch"] == 5);
    CHECK(control().kernels == 5 * entry.action_count);
    CHECK(control().bytes_from_host == 5 * batch_bytes);
    CHECK(control().bytes_to_host == 0);
    for (const char* allowed : {"cuGraphLaunch", "cuMemcpyAsync", "cuMemsetD32Async", "cuPointerGetAttributes",
                                "cuEventRecord", "cuEventSynchronize", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"})
      control().calls.erase(allowed);
    CHECK(control().calls.empty());
    model.wait();
  }
}

TEST_CASE_METHOD(Driver, "a training step is few launches, and its graph has branches") {
  const auto [program, most] = GENERATE(std::pair(&gpt_cuda_program, 100), std::pair(&resnet_cuda_program, 70));
  control().runs_kernels = false;
  halograd::Model model(*program);
  const halograd_entry* entry = std::ranges::find(program->entries, program->entries + program->entry_count,
                                                  std::string_view("train"), &halograd_entry::name);
  CHECK(entry->action_count <= most);
  const std::vector<char> zeros(1 << 20);
  const std::vector<const void*> inputs(entry->input_count, zeros.data());
  REQUIRE(halograd_run(model.handle(), program, static_cast<int>(entry - program->entries), inputs.data(), entry->batch,
                       nullptr) == HALOGRAD_OK);
  if (program == &gpt_cuda_program) CHECK(control().longest_path < entry->action_count - 4); // weights' gradients
  model.wait();
}

TEST_CASE("a launch waits for exactly those that it conflicts with, until all branches meet") {
  using halograd::runtime::Launch;
  int memory = 0;
  const auto launch = [&](std::int64_t read, std::int64_t written) {
    return Launch{.buffers = {{&memory, 8 * read, 8, true}, {&memory, 8 * written, 8}}};
  };
  std::vector<Launch> launches = {launch(0, 1), launch(0, 2), launch(1, 3), launch(3, 0)};
  while (launches.size() < 600) launches.push_back(launch(4, std::ssize(launches) + 10));
  const std::vector<std::vector<std::size_t>> before = dependencies_of(launches);
  using List = std::vector<std::size_t>;
  CHECK(std::vector(before.begin(), before.begin() + 5) == std::vector<List>{{}, {}, {0}, {2, 1}, {}});
  CHECK(before[256].size() == 253);
  CHECK(before[257] == List{256});
  CHECK(before[512].size() == 255);
  CHECK(before[599] == List{512});
}

TEST_CASE_METHOD(Driver, "more than the ring of pinned memory holds gets to the GPU whole") {
  const auto device = halograd::runtime::open_cuda("cuda", {});
  std::vector<std::uint32_t> sent(5'000'001);
  std::iota(sent.begin(), sent.end(), 0);
  const auto memory = device->allocate(4 * std::ssize(sent));
  const halograd::runtime::Region region{memory.get(), 0, 4 * std::ssize(sent)};
  device->write(region.part(0, 12), sent.data());
  device->write(region, sent.data());
  CHECK(control().calls["cuEventSynchronize"] == 4);
  std::vector<std::uint32_t> back(sent.size());
  device->read(region, back.data());
  CHECK(std::ranges::equal(back, sent));
}

TEST_CASE_METHOD(Driver, "a block on another GPU is refused") {
  control().devices = 2;
  control().allocating_device = 1;
  App app;
  char* const block = app.on_device(std::vector<char>(halograd_memory_needed(&on_gpu_program, 0).weights)).data();
  require_failure(HALOGRAD_INVALID_ARGUMENT, "memory of GPU 1, and the instance is on GPU 0",
                  [&] { const OnGpu model({.weights = block}); });
  CHECK_NOTHROW(OnGpu({.weights = block, .device = 1}));
}

TEST_CASE_METHOD(Driver, "a GPU trains like the CPU, with graphs or without") {
  const auto [plain, has_graphs] = GENERATE(std::pair(0, true), std::pair(1, true), std::pair(0, false));
  control().has_graphs = has_graphs;
  OnGpu gpu({.seed = 5, .plain_launches = plain});
  OnCpu cpu({.seed = 5});
  for (int i = 0; i < 6; ++i) {
    const std::size_t count = i == 3 ? 2 : 4;
    const std::span own = std::span(labels).first(count);
    if (i == 4) (gpu.set_learning_rate(0.01F), cpu.set_learning_rate(0.01F));
    CHECK(gpu.step(examples(i, count), own).loss == Approx(cpu.step(examples(i, count), own).loss));
  }
  require_same_tensors(gpu, cpu, 1e-5);
  CHECK((control().calls["cuGraphLaunch"] > 0) == (plain == 0 && has_graphs));
}

TEST_CASE_METHOD(Driver, "checkpoints and weights move between CPU and GPU") {
  const std::string file = std::filesystem::temp_directory_path() / ("halograd-gpu-" + std::to_string(getpid()));
  OnCpu cpu({.seed = 1});
  OnGpu gpu({.seed = 2});
  cpu.step(examples(0), labels);
  cpu.save(file);
  gpu.load(file);
  require_same_tensors(gpu, cpu, 0);
  gpu.step_async(examples(1), labels);
  gpu.save(file);
  OnCpu again({.seed = 3});
  again.load(file);
  std::filesystem::remove(file);
  require_same_tensors(gpu, again, 0);
  cpu.step(examples(1), labels);
  require_same_tensors(cpu, again, 1e-6);

  OnGpu serving;
  control().bytes_to_host = 0;
  serving.copy_weights_from(gpu);
  CHECK(control().bytes_to_host == 0);
  CHECK(serving.get("fc1.weight") == gpu.get("fc1.weight"));
}

TEST_CASE_METHOD(Driver, "an app's own stream, batches, outputs and blocks stay on the device") {
  App app;
  const halograd_memory needed = halograd_memory_needed(&on_gpu_program, 0);
  const auto block = [&](std::size_t bytes) { return app.on_device(std::vector<char>(bytes, 1)).data(); };
  OnGpu gpu({.weights = block(needed.weights),
             .progress = block(needed.progress),
             .workspace = block(needed.workspace),
             .stream = app.stream});
  const std::span x = app.on_device(examples(0));
  const std::span y = app.on_device(labels);
  const std::span logits = app.on_device(Floats(12));
  control().bytes_from_host = control().bytes_to_host = control().calls["cuStreamSynchronize"] = 0;
  gpu.step_async(x, y);
  gpu.predict_async(x, logits);
  CHECK(control().bytes_from_host + control().bytes_to_host + control().calls["cuStreamSynchronize"] == 0);
  CHECK(control().streams == std::set{app.stream});

  OnCpu cpu;
  Floats expected(12);
  cpu.step(examples(0), labels);
  cpu.predict(examples(0), expected);
  CHECK_THAT(app.on_host(logits), Catch::Approx(expected).margin(1e-5));
}

TEST_CASE_METHOD(Driver, "a block in host memory is refused") {
  alignas(64) std::array<char, 64> block{};
  require_failure(HALOGRAD_INVALID_ARGUMENT, "not in device memory",
                  [&] { const OnGpu model({.weights = block.data()}); });
}

TEST_CASE_METHOD(Driver, "a step that returns its loss waits once") {
  OnGpu gpu;
  control().calls.clear();
  gpu.step(examples(0), labels);
  CHECK(control().calls["cuStreamSynchronize"] == 1);
}

TEST_CASE_METHOD(Driver, "a failed call stops those queued after it, until it is reported") {
  OnGpu gpu;
  OnCpu cpu;
  const Labels bad = {0, 1, 7, 2};
  const auto [status, message] = failure_of([&] { cpu.step(examples(0), bad); });
  CHECK(failure_of([&] { gpu.step(examples(0), bad); }) == std::pair(status, message));

  cpu.step(examples(1), labels);
  gpu.step_async(examples(1), labels);
  gpu.step_async(examples(2), bad);
  gpu.step_async(examples(3), labels);
  const int reporter = GENERATE(0, 1, 2);
  require_failure(HALOGRAD_BAD_INDEX, message + ". That was a call of 'train' among the last", [&] {
    if (reporter == 0) gpu.wait();
    if (reporter == 1) gpu.get("fc1.bias");
    if (reporter == 2) gpu.step(examples(4), labels);
  });
  require_same_tensors(gpu, cpu, 1e-6);
  CHECK(gpu.step(examples(5), labels).loss == Approx(cpu.step(examples(5), labels).loss));
}

TEST_CASE_METHOD(Driver, "a skipped batch leaves the next one to train") {
  OnGpu gpu;
  OnCpu cpu;
  const Floats poisoned(20, NAN);
  CHECK(gpu.step(poisoned, labels).skipped);
  gpu.step_async(poisoned, labels);
  CHECK(gpu.wait());
  gpu.step_async(poisoned, labels);
  gpu.step_async(examples(0), labels);
  CHECK(!gpu.wait());
  CHECK(!cpu.step(examples(0), labels).skipped);
  require_same_tensors(gpu, cpu, 1e-6);
}

TEST_CASE_METHOD(Driver, "no GPU, an old one and too little memory are clear errors") {
  control().devices = 0;
  require_failure(HALOGRAD_NO_DEVICE, "finds no GPU", [] { const OnGpu model; });
  control().devices = 2;
  require_failure(HALOGRAD_NO_DEVICE, "no GPU number 2", [] { const OnGpu model({.device = 2}); });
  control().capability = 75;
  require_failure(HALOGRAD_INCOMPATIBLE, "is sm_75, and cannot run code for sm_80", [] { const OnGpu model; });
  control().capability = 90;
  control().memory_bytes = 100 << 20;
  require_failure(HALOGRAD_OUT_OF_MEMORY, "bytes on Stand-in GPU", [] { const TwoTowerCuda model; });
}

TEST_CASE("every call of the driver that fails is reported, and leaks nothing") {
  const int plain = GENERATE(0, 1);
  std::set<std::string> reported;
  for (long call = 0;; ++call) {
    stand_in::reset();
    control().runs_kernels = false;
    control().failing_call = call;
    const auto [status, message] = failure_of([&] {
      OnGpu model({.plain_launches = plain});
      model.step(examples(0), labels);
      model.set("fc1.weight", model.get("fc1.weight"));
      control().failing_call = -1; // nobody can be told of a failure while it is destroyed
    });
    const std::string failed = control().failed;
    if (failed.empty()) break;
    CAPTURE(call, failed, message);
    // Nor of one in ending a temporary stream or graph, which the context is pushed for.
    const bool may_be_an_ending = failed.find("Destroy") != std::string::npos || failed.starts_with("cuCtx");
    if (status != HALOGRAD_OK || !may_be_an_ending) {
      REQUIRE(status == (failed == "cuInit" ? HALOGRAD_NO_DEVICE : HALOGRAD_DEVICE_ERROR));
      REQUIRE_THAT(message, Contains(failed + " failed with CUDA_ERROR_UNKNOWN"));
      reported.insert(failed);
    }
    if (!may_be_an_ending) REQUIRE(stand_in::live_objects() == 0);
  }
  for (const char* name : {"cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuMemAlloc_v2", "cuModuleLoadDataEx",
                           plain == 0 ? "cuGraphAddKernelNode" : "cuLaunchKernel", "cuMemcpyAsync",
                           "cuStreamSynchronize", plain == 0 ? "cuGraphLaunch" : "cuInit"})
    CHECK(reported.contains(name));
}

TEST_CASE("the stand-in refuses what a GPU would") {
  const auto [instruction, threads, pointer_shift, complaint] =
      GENERATE(std::tuple("st.global.b32 [%rd1+64], 0;", 32U, 0, "in no live allocation"),
               std::tuple("st.global.v4.b32 [%rd1+4], {0, 0, 0, 0};", 32U, 0, "not aligned"),
               std::tuple("st.shared.b32 [0], 0;", 32U, 0, "outside its space"),
               std::tuple("setp.eq.b32 %p1, %tid.x, 0; @%p1 ret; bar.sync 0;", 32U, 0, "barrier"),
               std::tuple("setp.eq.b32 %p1, %tid.x, 0; @%p1 ret; shfl.sync.bfly.b32 %r1, %r1, 1, 31, -1;", 32U, 0,
                          "threads of a warp"),
               std::tuple("", 32U, 64, "in no live allocation"), std::tuple("", 2048U, 0, "out of range"));
  stand_in::reset();
  App app;
  const std::string ptx =
      std::string(".entry k(.param .u64 k_param_0) .reqntid 32, 1, 1 { ld.param.b64 %rd1, [k_param_0]; ") +
      instruction + " ret; }";
  Handle module = nullptr;
  Handle kernel = nullptr;
  REQUIRE(cuModuleLoadDataEx(&module, ptx.c_str(), 0, nullptr, nullptr) == success);
  REQUIRE(cuModuleGetFunction(&kernel, module, "k") == success);
  Address memory = reinterpret_cast<Address>(app.on_device(Floats(16)).data()) + pointer_shift;
  void* parameter = &memory;
  CHECK(cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, nullptr, &parameter, nullptr) != success);
  CHECK_THAT(control().violations.at(0), Contains(complaint));
}
