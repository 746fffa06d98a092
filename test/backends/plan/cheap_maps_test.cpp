// What a plan does by default to keep little memory.

#include <catch2/catch.hpp>

#include "backends/plan/recompute.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using backend::Plan;

namespace {

backend::PlanChooser deciding(const std::string& name, std::int64_t value) {
  return [=](const backend::Subject&, const backend::Choice& choice) {
    return choice.name == name ? value : choice.preferred;
  };
}

std::int64_t peak_of(const Plan& plan) {
  return backend::Recomputation(plan.entries[plan.entry_number("train")], plan.kernels).peak_bytes();
}

Step gated(std::int64_t rows, std::int64_t width) {
  Step step("gated");
  Tensor x = step.input("x", {rows, width});
  for (int i = 0; i < 6; ++i) {
    const Tensor h = nn::layer_norm(step, "norm", x);
    x = x + nn::linear(step, "down",
                       silu(nn::linear(step, "gate", h, 3 * width)) * nn::linear(step, "up", h, 3 * width), width);
  }
  step.minimize(mean(square(x)), Sgd{.learning_rate = 0.1});
  return step;
}

Step images(std::int64_t side, std::int64_t channels) {
  Step step("images");
  Tensor x = step.input("x", {8, channels, side, side});
  for (int i = 0; i < 4; ++i)
    x = silu(nn::group_norm(step, "norm", nn::conv2d(step, "conv", x, channels, 3, {.padding = 1}), 2));
  step.minimize(mean(square(x)), Sgd{.learning_rate = 0.1});
  return step;
}

} // namespace

TEST_CASE("a large step keeps no activation that is a cheap map of what it keeps anyway") {
  const ir::Program program = gated(4099, 128).program();
  const backend::Target target = backend::make_target();
  CHECK(3 * peak_of(backend::make_plan(program, target)) <
        2 * peak_of(backend::make_plan(program, target, {}, deciding("recompute", 0))));
}

TEST_CASE("maps that are computed again match the interpreter") {
  const Step step = GENERATE(gated(5, 4), images(5, 4));
  Compiled compiled(step, backend::make_target(), drawing(0), {.entries = {"train"}, .plan = deciding("recompute", 1)});
  CHECK(peak_of(compiled.plan()) < peak_of(backend::make_plan(step.program(), backend::make_target())));
  require_agreement(step, compiled, 2, -1, 1e-3);
}

TEST_CASE("sums by example keep a network's activations within their slices") {
  const backend::Target target = backend::make_target("x86-64-linux-avx2", 2);
  const ir::Program program = images(64, 16).program();
  CHECK(4 * peak_of(backend::make_plan(program, target)) <
        peak_of(backend::make_plan(program, target, {}, deciding("by_example", 0))));
}

TEST_CASE("sums by example match the interpreter, on full and short batches") {
  backend::Target target = backend::make_target();
  target.l2_bytes = 4 << 10;
  const Step step = images(6, 4);
  Compiled compiled(step, target, drawing(GENERATE(0, 1)), {.entries = {"train"}, .plan = deciding("by_example", 1)});
  require_agreement(step, compiled, 2, -1, 1e-3);
}
