// A GPU's fusion groups. They run on `usual_target()`.

#include <catch2/catch.hpp>

#include "test/backends/gpu/steps.h"
#include "test/support/attention.h"

using namespace halograd;
using namespace halograd::testing;

namespace {

const backend::EntryPlan& entry_of(const Compiled& compiled, const char* name) {
  return compiled.plan().entries[compiled.plan().entry_number(name)];
}

int launches_of(Compiled& compiled, const char* name) {
  return compiled.instance().program().entries[compiled.plan().entry_number(name)].action_count;
}

std::int64_t largest_in_arena(const Compiled& compiled) {
  std::int64_t bytes = 0;
  for (const backend::Storage& storage : entry_of(compiled, "train").storage)
    bytes = std::max(bytes, storage.variable || storage.chip_offset ? 0 : storage.bytes);
  return bytes;
}

Compiled streamed(const Step& step, std::uint64_t schedule_seed = 0) {
  return {step, usual_target(), drawing(schedule_seed), {.entries = {"train"}, .plan = grouping(4, 8)}};
}

} // namespace

TEST_CASE("a softmax and a layer norm are each one launch by default, and so are their gradients", "[groups]") {
  const auto [is_norm, with_gradient] =
      GENERATE(table<bool, bool>({{false, false}, {false, true}, {true, false}, {true, true}}));
  CAPTURE(is_norm, with_gradient);
  Step step("rows");
  const Tensor x = step.input("x", {48, 96});
  const Tensor y = is_norm ? nn::layer_norm(step, "norm", x) : softmax(x);
  step.output("y", with_gradient ? grad(y * step.input("g", {48, 96}), x) : y);
  Compiled compiled(step);
  CHECK(launches_of(compiled, "predict") == 1);
  require_agreement(step, compiled);
}

TEST_CASE("a kernel that reads other rows stays out of a group", "[groups]") {
  Step step("shifted");
  const Tensor y = softmax(step.fixed_input("x", {12, 8}));
  step.output("y", y);
  step.output("next", compute({11, 8}, [&](Index i, Index j) { return y(i + 1, j) * y(i, j); }));
  step.output("mirrored", compute({12, 8}, [&](Index i, Index j) { return y(11 - i, j) + y(i, 7 - j); }));
  step.output("columns", y / sum(y, 0));
  Compiled compiled(step, usual_target(), drawing(0), {.plan = grouping(GENERATE(1, 4))});
  require_agreement(step, compiled);
}

TEST_CASE("streamed attention stores no scores and has no loop on the host, however it is spelled", "[groups]") {
  for (const auto& [name, attend] : spellings()) {
    CAPTURE(name);
    const Step step = attending(17, attend); // one column past two blocks
    Compiled compiled = streamed(step);
    CHECK(largest_in_arena(compiled) <= 4 * 2 * 3 * 17 * 2);
    const halograd_entry& entry = compiled.instance().program().entries[compiled.plan().entry_number("train")];
    CHECK(std::ranges::count(std::span(entry.actions, entry.action_count), HALOGRAD_LOOP, &halograd_action::kind) == 0);
    require_agreement(step, compiled);
  }
}

TEST_CASE("the forward pass of streamed attention is one loop in one launch", "[groups]") {
  Step step("forward");
  const auto input = [&](const char* name) { return step.input(name, {2, 3, 32, 4}); };
  step.output("y", attention(input("q"), input("k"), input("v")));
  Compiled compiled(step, usual_target(), drawing(0), {.plan = grouping(8, 8)});
  CHECK(std::ranges::count(entry_of(compiled, "predict").actions, backend::Action::Kind::Loop,
                           &backend::Action::kind) == 1);
  CHECK(launches_of(compiled, "predict") == 1);
  require_agreement(step, compiled);
}

TEST_CASE("streams follow a named axis, under any schedules", "[groups]") {
  Step named("named");
  const Dim time = named.axis("time", 19);
  const Step step = attending(time, spellings().at(GENERATE("causal", "exported")), named);
  Compiled compiled = streamed(step, GENERATE(0, 1));
  require_agreement(step, compiled);
}

TEST_CASE("running sums are right for scores that are huge, infinite or NaN", "[groups]") {
  constexpr double inf = INFINITY;
  Step step("awkward");
  const Tensor q = step.fixed_input("q", {6, 2});
  const Tensor scores = matmul(q, transpose(step.fixed_input("k", {12, 2}))) + step.fixed_input("bias", {6, 12});
  step.output("y", matmul(softmax(scores), step.fixed_input("v", {12, 2})));
  const std::vector<double> bias = {
      -inf, -inf, -inf, -inf, -inf, 1,    2,    3,    0,    1,    2,    3,    // blind at first
      -500, -500, -500, -500, 0,    0,    0,    0,    500,  501,  0,    0,    // growing
      500,  501,  0,    0,    0,    0,    0,    0,    -500, -500, -inf, -inf, // falling
      -inf, -inf, -inf, -inf, -inf, -inf, -inf, -inf, -inf, -inf, -inf, -inf, 0, 0, 0, 0, 0, inf,
      0,    0,    0,    0,    0,    0,    0,    NAN,  0,    0,    0,    0,    0, 0, 0, 0, 0, 0};
  Arrays inputs = random_inputs(step.program().entry("predict"), 1);
  inputs["bias"] = Array::of(f32, bias);
  Compiled compiled(step, usual_target(), drawing(0), {.plan = grouping(2, 4)});
  REQUIRE(std::ranges::count(entry_of(compiled, "predict").actions, backend::Action::Kind::Loop,
                             &backend::Action::kind) == 1);
  const std::vector<double> got = compiled.run("predict", inputs).at("y").values();
  const std::vector<double> expected = Interpreter(step.program()).run("predict", inputs).at("y").values();
  for (std::size_t i = 0; i < got.size(); ++i) {
    CAPTURE(i);
    REQUIRE(std::isnan(expected[i]) == (i >= 6));
    CHECK((i >= 6 ? std::isnan(got[i]) : got[i] == Approx(expected[i]).margin(1e-4)));
  }
}

TEST_CASE("a sum with two exponentials of the scores is right beside their maximum", "[groups]") {
  Step step("twice");
  const Tensor scores = matmul(step.fixed_input("q", {6, 2}), transpose(step.fixed_input("k", {12, 2})));
  const Tensor weights = exp(scores - step.fixed_input("shift", {6, 1}));
  const Tensor top = max(scores, -1, keep_dims);
  step.output("once", sum(weights / (top + 4), -1));
  step.output("twice", sum(weights * weights / (top + 4), -1));
  Compiled compiled(step, usual_target(), drawing(0), {.plan = grouping(2, 4)});
  REQUIRE(std::ranges::count(entry_of(compiled, "predict").actions, backend::Action::Kind::Loop,
                             &backend::Action::kind) > 0);
  require_agreement(step, compiled);
}

TEST_CASE("many small updates share launches", "[groups]") {
  Step step("small");
  Tensor x = step.input("x", {4, 8});
  for (int i = 0; i < 12; ++i) x = x * step.parameter("scale" + std::to_string(i), {8}, init::uniform(0.9, 1.1));
  step.minimize(mean(square(x)), Adam{0.01});
  Compiled compiled(step);
  CHECK(launches_of(compiled, "train") < (usual_target().is_cuda() ? 8 : 20));
  require_agreement(step, compiled);
}

TEST_CASE("scalars that only later kernels read count towards a kernel's limit on tensors", "[groups]") {
  Step step("scalars");
  const Tensor x = step.input("x", {8});
  const Tensor scale = step.fixed_input("scale", {});
  // Each is read twice, so it is not inlined, and only by scalars that wait for a reduction.
  std::vector<Tensor> early;
  for (int i = 0; i < 150; ++i) early.push_back(sin(scale + i));
  Tensor total = sum(x);
  for (const Tensor& one : early) total = tanh(total + one);
  for (const Tensor& one : early) total = tanh(total - one);
  step.output("total", total);
  for (const backend::Kernel& kernel : backend::make_plan(step.program(), usual_target()).kernels)
    CHECK(kernel.buffers.size() <= 125);
}
