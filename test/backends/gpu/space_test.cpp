#include <catch2/catch.hpp>

#include "apps/workloads/workloads.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::backend;

namespace {

Target large_gpu(const char* name = "cuda") {
  Target target = make_target(name);
  target.gpu = {.isa = name};
  return target;
}

std::int64_t decision(const Schedule& schedule, const std::string& name) {
  const auto found = std::ranges::find(schedule, name, &Decision::name);
  return found != schedule.end() ? found->value : 0;
}

Kernel last_kernel(const Step& step, const Target& target) { return make_plan(step.program(), target).kernels.back(); }

} // namespace

TEST_CASE("every schedule keeps within the GPU that it is for") {
  Target small = large_gpu();
  small.gpu = {.units = 4, .block_threads = 128, .block_shared_bytes = 4 << 10};
  std::mt19937_64 random(1);
  for (const char* name : {"cnn", "shortlist"}) {
    for (const Kernel& kernel : make_plan(workloads::by_name(name).program(), small, {"train"}).kernels) {
      const ScheduleSpace space(kernel, small);
      for (int i = 0; i < 3; ++i) {
        const Schedule schedule = space.random(random);
        CAPTURE(kernel.text(), to_string(schedule));
        CHECK(space.restore(schedule) == schedule);
        const auto lowered = lower(kernel, schedule, small);
        for (const Code::Stage& stage : lowered->code().stages)
          CHECK((stage.threads <= 128 && stage.shared_bytes <= 4 << 10));
      }
    }
  }
}

TEST_CASE("OpenCL on a processor has the default schedules of a GPU") {
  Target stand_in = large_gpu("opencl");
  stand_in.gpu = {.isa = "opencl-cpu", .units = 2, .unit_shared_bytes = 1 << 20};
  const Plan plan = make_plan(workloads::by_name("gpt").program(), large_gpu());
  CHECK(default_schedules(plan, stand_in) == default_schedules(plan, large_gpu("opencl")));
}

TEST_CASE("default OpenCL schedules fit 256 threads and 32 KiB a group, whatever device is at hand") {
  const Target target = large_gpu("opencl");
  Step total("total");
  total.output("y", sum(total.fixed_input("x", {1 << 24})));
  for (const Step& step :
       {total, workloads::by_name("cnn"), workloads::by_name("two_tower"), workloads::by_name("shortlist")}) {
    for (const Kernel& kernel : make_plan(step.program(), target).kernels) {
      const auto lowered = lower(kernel, default_schedule(kernel, target), target);
      CAPTURE(kernel.text());
      for (const Code::Stage& stage : lowered->code().stages)
        CHECK((stage.threads <= 256 && stage.shared_bytes <= 32 << 10));
    }
  }
  for (const Code::Stage& stage : compile_checks(target).stages) CHECK(stage.threads <= 256);
  // A measurement may still choose more.
  CHECK(restore_schedule(last_kernel(total, target), target, {{"along", 1}, {"reducers", 1024}}));
}

TEST_CASE("default GPU schedules stage large products, and spread long sums") {
  const Target target = large_gpu();
  Step product("product");
  product.output("y", matmul(product.fixed_input("a", {2048, 1024}), product.fixed_input("b", {1024, 2048})));
  const Schedule tiled = default_schedule(last_kernel(product, target), target);
  CAPTURE(to_string(tiled));
  CHECK(decision(tiled, "staged") == 1);
  CHECK(decision(tiled, "row_tile") * decision(tiled, "column_tile") >= 32);
  CHECK(decision(tiled, "lanes") == 4);
  CHECK(decision(tiled, "split") == 1);

  Step total("total");
  total.output("y", sum(total.fixed_input("x", {1 << 24})));
  const Schedule spread = default_schedule(last_kernel(total, target), target);
  CAPTURE(to_string(spread));
  CHECK(decision(spread, "split") >= 64);
  CHECK(decision(spread, "reducers") >= 128);
  CHECK(decision(spread, "lanes") == 4);
}

TEST_CASE("a GPU target is filed under the same name on any host") {
  CHECK(make_target("x86-64-linux-avx2-cuda").halide == "x86-64-linux-cuda-cuda_capability_80");
  CHECK(make_target("arm-64-linux-cuda-cuda_capability_86").halide == "arm-64-linux-cuda-cuda_capability_86");
  CHECK(make_target("cuda").halide == make_target("host-cuda").halide);
  CHECK_THROWS_WITH(make_target("host-vulkan"), Catch::Contains("use cuda or opencl"));
  CHECK_THROWS_WITH(make_target("host-cuda-opencl"), Catch::Contains("both"));
}
