// Optimizer state in narrow types, and L-BFGS.

#include <catch2/catch.hpp>

#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using Catch::Contains;

namespace {

/// Draws a matrix towards a target, with slopes that span three orders of magnitude.
Step bowl(const Optimizer& optimizer, OptimizerState state, bool looks_up) {
  Step step("bowl");
  const Tensor w = step.parameter("w", {64, 100}, init::normal());
  const Tensor rows = looks_up ? embedding(step.fixed_input("ids", {40}, i32), w) : w;
  step.minimize(mean(square(rows - 1) * exp(arange(100) * -0.07)), optimizer, {.state = state});
  return step;
}

} // namespace

TEST_CASE("narrow optimizer state is smaller, and trains as f32 does") {
  const bool is_sparse = GENERATE(false, true);
  const Optimizer optimizer = is_sparse ? Optimizer(LazyAdam{.learning_rate = 0.01}) : Adam{.learning_rate = 0.01};
  std::map<OptimizerState, std::pair<double, std::int64_t>> results;
  for (const OptimizerState state : {OptimizerState::Full, OptimizerState::BF16, OptimizerState::Int8}) {
    const Step step = bowl(optimizer, state, is_sparse);
    Compiled compiled(step);
    const ir::EntryPoint entry = step.program().entry("train");
    for (int call = 0; call < 150; ++call) compiled.run("train", random_inputs(entry, call, 0, -1, 1, 64));
    results[state] = {compiled.run("evaluate", random_inputs(entry, 0, 0, -1, 1, 64)).at("loss").values()[0],
                      compiled.instance().program().progress_bytes};
  }
  const auto [loss, bytes] = results.at(OptimizerState::Full);
  CHECK(results.at(OptimizerState::BF16).first == Approx(loss).epsilon(0.01));
  CHECK(results.at(OptimizerState::Int8).first == Approx(loss).epsilon(0.03));
  CHECK(results.at(OptimizerState::BF16).second < 0.52 * bytes);
  CHECK(results.at(OptimizerState::Int8).second < 0.29 * bytes);
}

TEST_CASE("a second moment in bf16 decays, though each step is below its last digit") {
  Step step("decay");
  const Tensor w = step.parameter("w", {64, 64}, init::zeros());
  step.minimize(sum(w) * step.fixed_input("slope", {}), Adam{}, {.state = OptimizerState::BF16});
  Compiled compiled(step);
  for (int call = 0; call <= 1000; ++call) compiled.run("train", {{"slope", Array::of(f32, {call == 0 ? 1.0 : 0.0})}});
  const std::vector<double> moments = compiled.get("w.exp_avg_sq").values();
  CHECK(std::accumulate(moments.begin(), moments.end(), 0.0) / 4096 ==
        Approx(1e-3 * std::pow(0.999, 1000)).epsilon(0.01));
}

TEST_CASE("L-BFGS finds the bottom of Rosenbrock's valley, and its loss never rises") {
  Step step("valley");
  const Tensor x = step.parameter("x", {}, init::constant(-1.2), f64);
  const Tensor y = step.parameter("y", {3}, init::ones(), f64);
  step.parameter("unused", {2}, init::ones(), f64);
  // The logarithm is NaN at the first long trials.
  step.minimize(square(1 - x) + 100 * mean(square(y - x * x)) + square(log(2 - x)), Lbfgs{.history = GENERATE(3, 20)});
  Compiled compiled(step);
  double last = INFINITY;
  for (int call = 0; call < 200; ++call) {
    const double loss = compiled.run("train").at("loss").values()[0];
    REQUIRE(loss <= std::exchange(last, loss) + 1e-25);
  }
  require_close(compiled.get("y").values(), {1, 1, 1}, 1e-10);
}

TEST_CASE("L-BFGS goes on where the loss has become flat") {
  Step step("separable");
  step.minimize(mean(softplus(-step.parameter("w", {2}, init::zeros()) * constant({2}, std::vector{1.0F, 3.0F}))),
                Lbfgs{});
  Compiled compiled(step);
  for (int call = 0; call < 300; ++call) compiled.run("train");
  CHECK(compiled.run("train").at("loss").values()[0] < 1e-15);
}

TEST_CASE("L-BFGS refuses the options that it cannot follow") {
  Step step("refused");
  const Tensor loss = sum(square(step.parameter("x", {2}, init::ones())));
  CHECK_THROWS_WITH(step.minimize(loss, Lbfgs{}, {.accumulate = 2}), Contains("L-BFGS takes no"));
}
