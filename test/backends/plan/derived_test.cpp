#include "backends/plan/derived.h"
#include "test/support/compiled.h"

#include <catch2/catch.hpp>

using namespace halograd;

namespace {

Step frozen_body() {
  Step step("step");
  const Tensor x = step.input("x", {2, 8, 8, 8});
  const Tensor features =
      relu(nn::batch_norm(step, "body.norm", nn::conv2d(step, "body.conv", x, 8, 3, {.padding = 1})));
  step.freeze("body");
  const Tensor y = nn::linear(step, "head", mean(features, {2, 3}), 2);
  step.output("y", y);
  step.minimize(mean(square(y)), Sgd{.learning_rate = 0.1});
  return step;
}

std::int64_t derived_elements(const backend::Plan& plan) {
  std::int64_t count = 0;
  for (const ir::VariablePtr& variable : plan.variables)
    count += variable->role == ir::Variable::Role::Derived ? element_count(variable->shape) : 0;
  return count;
}

} // namespace

TEST_CASE("a frozen filter is transformed once for all entry points, and again when it is set") {
  backend::Target target = testing::usual_target();
  if (target.gpu) return;
  target.winograd = backend::Winograd::Always;
  const Step step = frozen_body();
  testing::Compiled compiled(step, GENERATE(0, 4), target);
  CHECK(derived_elements(compiled.plan()) == 6 * 6 * 8 * 8);
  testing::require_agreement(step, compiled, 2, -1, 1e-3);

  const backend::Plan plan = backend::make_plan(step.program(), target);
  const backend::Executable executable(plan, target, default_schedules(plan, target));
  runtime::Instance instance(executable.program(), {});
  Interpreter interpreter(step.program());
  const Arrays inputs = testing::random_inputs(step.program().entry("predict"), 0);
  const std::vector<std::byte> x = inputs.at("x").bytes();
  for (const float value : {0.25F, -0.5F}) {
    const std::vector<float> filter(std::size_t{8} * 8 * 3 * 3, value);
    instance.set("body.conv.weight", HALOGRAD_F32, filter.data(), filter.size());
    interpreter.variables.at("body.conv.weight") = Array::of(f32, {filter.begin(), filter.end()});
    std::array<float, 4> y{};
    const void* const input = x.data();
    void* const output = y.data();
    REQUIRE(instance.run(plan.entry_number("predict"), &input, 2, &output) == HALOGRAD_OK);
    testing::require_close({y.begin(), y.end()}, interpreter.run("predict", inputs).at("y").values(), 1e-4);
  }
}

TEST_CASE("narrow frozen weights are not kept widened") {
  Step step("step");
  const Tensor bytes = step.constant("bytes", cast(uniform({512, 512}, full({}, std::int64_t{1} << 40)) * 255, u8));
  const Tensor weight = cast(bytes, f32) * step.constant("scale", full({512, 1}, 0.01));
  step.output("y", linear(step.input("x", {8, 512}), weight));
  CHECK(derived_elements(backend::make_plan(step.program(), testing::usual_target())) == 0);
}
