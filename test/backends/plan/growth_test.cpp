// How plans grow with the length of a sequence.

#include <catch2/catch.hpp>

#include "apps/workloads/sequences.h"
#include "backends/plan/recompute.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::backend;

namespace {

struct Size {
  std::int64_t arena;
  std::size_t kernels;
  std::size_t actions;
  double flops = 0;
};

Size size_of(const std::string& name, std::int64_t length) {
  const Plan plan = make_plan(workloads::over_sequence(name, length, 4).program(), make_target(), {"train"});
  const EntryPlan& entry = plan.entries[plan.entry_number("train")];
  Size size{Recomputation(entry, plan.kernels).peak_bytes(), plan.kernels.size(), entry.actions.size()};
  for (const Action& action : entry.actions) {
    if (action.kernel >= 0)
      size.flops += plan.kernels[action.kernel].flops() * static_cast<double>(action.slices * action.steps);
  }
  return size;
}

} // namespace

TEST_CASE("ten times the length takes at most twelve times the memory and the work, and few more kernels") {
  const std::string name = GENERATE("lstm", "gru", "unrolled", "springs", "unrolled_springs");
  CAPTURE(name);
  const Size shorter = size_of(name, 12);
  const Size longer = size_of(name, 120);
  CHECK(longer.arena <= 12 * shorter.arena);
  CHECK(longer.flops <= 12 * shorter.flops);
  CHECK(longer.kernels <= shorter.kernels + 8);
  CHECK(longer.actions <= (name.starts_with("unrolled") ? 12 * shorter.actions : shorter.actions + 4));
}

TEST_CASE("unrolled loops match the interpreter") {
  const Step step = workloads::over_sequence(GENERATE("unrolled", "unrolled_springs"), 11, 2);
  testing::Compiled compiled(step, make_target(), testing::drawing(3), {.entries = {"train"}});
  testing::require_agreement(step, compiled, 2, -1, 1e-3);
}
