#include <catch2/catch.hpp>

#include "apps/workloads/workloads.h"
#include "backends/link/compile.h"
#include "backends/plan/recompute.h"
#include "test/support/compiled.h"
#include "test/support/loop_maker.h"
#include "test/support/program_maker.h"

using namespace halograd;
using namespace halograd::backend;
using namespace halograd::testing;

namespace {

std::int64_t memory_of(const Plan& plan, const std::vector<Schedule>& schedules, const Target& target) {
  std::vector<Code> code;
  for (std::size_t i = 0; i < schedules.size(); ++i)
    code.push_back(lower(plan.kernels[i], schedules[i], target)->code());
  return ProgramTable(plan, code, target).memory_bytes();
}

std::int64_t memory_of(const Plan& plan) {
  return memory_of(plan, default_schedules(plan, make_target()), make_target());
}

std::int64_t memory_within(const Step& step, std::int64_t limit, const Target& target = make_target()) {
  const Plan plan = plan_within(step.program(), target, limit);
  std::vector<Schedule> schedules = default_schedules(plan, target);
  CHECK(keep_within(plan, schedules, target, limit) == 0);
  return memory_of(plan, schedules, target);
}

/// What a refusal names.
std::int64_t smallest_size(const Step& step) {
  try {
    plan_within(step.program(), make_target(), 1);
  } catch (const Error& error) {
    const std::string_view before = "The smallest size reached is ";
    const std::string text = error.what();
    return std::stoll(text.substr(text.find(before) + before.size()));
  }
  throw std::logic_error("one byte was enough");
}

/// Its activations are far larger than its weights.
Step deep() {
  Step step("deep");
  Tensor x = step.input("x", {127, 8});
  for (int i = 0; i < 16; ++i) x = nn::dropout(step, tanh(nn::linear(step, "fc", x, 8)), 0.1);
  step.minimize(mean(square(x)), Sgd{.learning_rate = 0.1});
  return step;
}

Step recurrent(int steps) {
  Step step("recurrent");
  const auto body = [&](const std::vector<Tensor>& state, const std::vector<Tensor>& now) {
    const Tensor next = nn::dropout(step, tanh(nn::linear(step, "fc", state[0], 16) + now[0]), 0.25);
    return Scanned{{next}, {next}};
  };
  const Tensor x = nn::lstm(step, "lstm", step.input("x", {4, step.axis("time", steps), 1}), 16);
  step.minimize(mean(square(scan({zeros({x.dim(0), 16})}, {x}, body, {.axis = 1}).outputs[0])),
                Sgd{.learning_rate = 0.1});
  return step;
}

void check_segments(int seed) {
  CAPTURE(seed);
  const Step step = LoopMaker(seed).make(1 + seed % 4, 16);
  Target target = make_target();
  target.segments_loops = true;
  Compiled compiled(step, target, drawing(seed % 2 == 0 ? 0 : seed), {.entries = {"train"}});
  require_agreement(step, compiled, 2, -1, 1e-3);
}

} // namespace

TEST_CASE("the smallest size that a refusal names succeeds, and a byte less does not") {
  const Step step = deep();
  const std::int64_t smallest = smallest_size(step);
  CHECK(smallest < memory_of(make_plan(step.program(), make_target())) * 2 / 3);
  CHECK(memory_within(step, smallest) == smallest);
  CHECK_THROWS_WITH(plan_within(step.program(), make_target(), smallest - 1),
                    Catch::Contains(std::to_string(smallest)));
}

TEST_CASE("each tighter limit is nearly used up, and costs a little more work than the one before") {
  Step step("convolutions");
  Tensor x = step.input("x", {3, 32, 32, 32});
  for (int i = 0; i < 12; ++i) x = relu(nn::conv2d(step, "conv", x, 32, 3, {.padding = 1}));
  step.minimize(mean(square(x)), Sgd{.learning_rate = 0.1});
  const auto work_of = [](const Plan& plan) {
    double work = 0;
    for (const Action& action : plan.entries[plan.entry_number("train")].actions)
      work += backend::work_of(action, plan.kernels);
    return work;
  };
  const Plan unlimited = make_plan(step.program(), make_target());
  const std::int64_t all = memory_of(unlimited);
  double before = work_of(unlimited);
  for (const std::int64_t tenths : {9, 8, 7, 6}) {
    CAPTURE(tenths);
    const Plan plan = plan_within(step.program(), make_target(), all * tenths / 10);
    CHECK(memory_of(plan) <= all * tenths / 10);
    CHECK(memory_of(plan) > all * (tenths - 1) / 10);
    CHECK(work_of(plan) < 1.1 * before);
    before = work_of(plan);
  }
}

TEST_CASE("under a limit, attention goes in blocks and matches the interpreter") {
  Step step("attention");
  Tensor x = step.input("x", {2, 70, 4});
  for (int i = 0; i < 5; ++i)
    x = x + attention(nn::linear(step, "q", x, 4), nn::linear(step, "k", x, 4), x, {.causal = true});
  step.minimize(mean(square(x)), Sgd{.learning_rate = 0.1});
  Compiled compiled(step, make_target(), drawing(0), {.max_memory = smallest_size(step)});
  CHECK(std::ranges::any_of(compiled.plan().entries[compiled.plan().entry_number("train")].actions,
                            [](const Action& action) { return !action.subject.empty(); }));
  require_agreement(step, compiled, 2, -1, 1e-3);
}

TEST_CASE("a limit that leaves no room for packed panels is met without them") {
  Step step("product");
  step.output("y", matmul(step.fixed_input("a", {96, 1000}), step.fixed_input("b", {1000, 101})));
  const Target target = make_target("x86-64-linux-avx2", 1); // whose default packs this panel
  const Plan plan = make_plan(step.program(), target);
  const std::int64_t limit = memory_of(plan, default_schedules(plan, target), target) - 1;
  CHECK(memory_within(step, limit, target) <= limit);
}

TEST_CASE("a step that computes tensors twice matches the interpreter") {
  const int number = GENERATE(range(0, 5));
  const Step step = number == 0   ? deep()
                    : number == 1 ? workloads::by_name("resnet_small")
                                  : ProgramMaker(number).make(5);
  Compiled compiled(step, make_target(), drawing(0), {.max_memory = smallest_size(step)});
  require_agreement(step, compiled, 2, -1, 1e-3);
}

TEST_CASE("under a limit, a loop's memory grows with the square root of its length") {
  const std::int64_t smallest = smallest_size(recurrent(2500));
  CHECK(smallest < memory_of(make_plan(recurrent(2500).program(), make_target())) / 20);
  CHECK(smallest < 4 * smallest_size(recurrent(250)));
}

TEST_CASE("dropout in a loop draws the same masks when its steps are computed again") {
  const Step step = recurrent(53);
  const std::int64_t limit = memory_of(make_plan(step.program(), make_target())) / 2;
  Compiled compiled(step, make_target(), drawing(0), {.max_memory = limit});
  require_agreement(step, compiled, 2, -1, 1e-3);
}

TEST_CASE("random loops in segments match the interpreter") { check_segments(GENERATE(range(1, 4))); }

TEST_CASE("many random loops in segments match the interpreter", "[.slow]") { check_segments(GENERATE(range(4, 30))); }

TEST_CASE("a limit that a step meets anyway changes no kernel, and bounds its threads") {
  const Target target = make_target("host", 1);
  const ir::Program program = workloads::by_name("mlp").program();
  const Plan bounded = plan_within(program, target, INT64_MAX);
  CHECK(std::ranges::equal(bounded.kernels, make_plan(program, target).kernels, {}, &Kernel::text, &Kernel::text));
  const Executable executable(bounded, target, default_schedules(bounded, target));
  REQUIRE(executable.program().scratch_bytes > 0);
  CHECK(runtime::memory_needed(executable.program(), 0).workspace ==
        runtime::memory_needed(executable.program(), 1).workspace);
}

TEST_CASE("tuned schedules give way where they would exceed the limit") {
  const Target target = make_target();
  const Plan plan = make_plan(workloads::by_name("mlp").program(), target);
  const std::int64_t limit = memory_of(plan);
  std::vector<Schedule> schedules;
  for (const Kernel& kernel : plan.kernels) {
    schedules.push_back(make_schedule(
        kernel, target, [](const Choice& c) { return c.name == "split" ? c.values.back() : c.preferred; }));
  }
  REQUIRE(memory_of(plan, schedules, target) > limit);
  CHECK(keep_within(plan, schedules, target, INT64_MAX) == 0);
  CHECK(keep_within(plan, schedules, target, limit) > 0);
  CHECK(memory_of(plan, schedules, target) <= limit);
}
