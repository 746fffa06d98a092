// NVIDIA's own assembler, on the PTX that libraries hold.

#include <catch2/catch.hpp>
#include <oneapi/tbb/parallel_for.h>

#include "apps/workloads/workloads.h"
#include "backends/gpu/resources.h"
#include "backends/link/launches.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::backend;

namespace {

/// The PTX states the block's size, which is the only cap on registers: the runtime gives the driver no other.
void require_assembly(const std::vector<Code>& code, bool may_spill) {
  for (const char* architecture : {"sm_80", "sm_90"}) {
    std::vector<std::vector<gpu::Resources>> used(code.size());
    tbb::parallel_for(std::size_t{0}, code.size(),
                      [&](std::size_t i) { used[i] = gpu::assemble(code[i], architecture); });
    for (std::size_t i = 0; i < code.size(); ++i) {
      for (std::size_t stage = 0; stage < used[i].size(); ++stage) {
        CAPTURE(architecture, i, stage, code[i].object);
        CHECK(used[i][stage].registers * code[i].stages[stage].threads <= 65536);
        CHECK((may_spill || used[i][stage].spilled_bytes == 0));
      }
    }
  }
}

bool skipped() {
  if (!gpu::has_ptxas()) WARN("skipped: there is no ptxas");
  return !gpu::has_ptxas();
}

} // namespace

TEST_CASE("ptxas assembles the workloads' default schedules without spills", "[slow]") {
  if (skipped()) return;
  const std::string name = GENERATE("tiny", "mlp", "cnn", "resnet", "gpt", "two_tower", "shortlist");
  CAPTURE(name);
  Target target = make_target("cuda");
  target.precision = GENERATE(Precision::F32, Precision::BF16);
  const Plan plan = make_plan(workloads::by_name(name).program(), target, {"train"});
  require_assembly(launched_code(plan, prepare_kernels(plan, default_schedules(plan, target), target), target), false);
}

TEST_CASE("ptxas assembles random schedules") {
  if (skipped()) return;
  const std::string name = GENERATE("cnn_small", "shortlist_small");
  CAPTURE(name);
  Target target = make_target("cuda");
  target.precision = name == "cnn_small" ? Precision::BF16 : Precision::F32;
  const Plan plan = make_plan(workloads::by_name(name).program(), target, {"train"});
  std::mt19937_64 random(1);
  std::vector<Schedule> schedules;
  for (const Kernel& kernel : plan.kernels) schedules.push_back(random_schedule(kernel, target, random));
  require_assembly(launched_code(plan, prepare_kernels(plan, schedules, target), target), true);
}
