// Small inputs of the kinds that break training compilers, each under default and random schedules.

#include <catch2/catch.hpp>

#include "apps/workloads/workloads.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using Catch::Contains;
using Values = std::vector<double>;

namespace {

/// `f` of one input with these values, in generated code.
Values compiled_value(const Shape& shape, const Values& values, const std::function<Tensor(const Tensor&)>& f,
                      std::uint64_t schedules) {
  Step step("case");
  step.output("y", f(step.fixed_input("x", shape)));
  return Compiled(step, schedules).run("predict", {{"x", Array::of(f32, values)}}).at("y").values();
}

bool all_finite(const Values& values) {
  return std::all_of(values.begin(), values.end(), [](double v) { return std::isfinite(v); });
}

} // namespace

TEST_CASE("awkward values and gradients") {
  const int schedules = GENERATE(0, 1);
  const auto value = [&](const Shape& shape, const Values& x, const std::function<Tensor(const Tensor&)>& f) {
    return compiled_value(shape, x, f, schedules);
  };
  CHECK(value({4, 4}, Values(16, 1), [](const Tensor& m) {
          return grad(compute({4}, [&](Index i) { return m(i, i); }) * constant({4}, {2, 3, 5, 7}), m);
        }) == Values{2, 0, 0, 0, 0, 3, 0, 0, 0, 0, 5, 0, 0, 0, 0, 7});
  CHECK(value({13}, {-9, -8, -7, -6, -5, -4, -3, -4, -5, -6, -7, -8, -9}, [](const Tensor& x) { return max(x); }) ==
        Values{-3});
  require_close(value({4}, {1, 1, 1, 0}, [](const Tensor& x) { return grad(max(x * 0.1 + 0.3) * 10, x); }),
                {1. / 3, 1. / 3, 1. / 3, 0});
  CHECK(value({1, 1, 2, 2}, {1, 1, 1, 0}, [](const Tensor& x) { return grad(max_pool2d(x, 2), x); }) ==
        Values{1, 0, 0, 0});
  CHECK(value({3}, {-1, 0, 1}, [](const Tensor& x) { return grad(relu(x) + 10 * abs(x), x); }) == Values{-10, 0, 11});
  CHECK(value({3}, {4, 5, 6}, [](const Tensor& x) {
          return compute({3}, [&](Index i) { return select(i > 0, x(i - 1), 0); });
        }) == Values{0, 4, 5});
  CHECK(value({2}, {-1, 1}, [](const Tensor& x) {
          return grad(compute({2}, [&](Index i) { return select(x(i) > 0, log(x(i)), 0); }), x);
        }) == Values{0, 1});
  require_close(
      value({1}, {20},
            [](const Tensor& u) { return log(1 - square(tanh(u)) + 1e-6) + log(1 - square(tanh(u)) + 1e-9); }),
      {std::log(1e-15)});
  CHECK(value({3}, {1, NAN, INFINITY}, [](const Tensor& x) { return is_finite(x * x + 1); }) == Values{1, 0, 0});
}

TEST_CASE("softmax and cross-entropy stay finite", "[gpu]") {
  const int schedules = GENERATE(0, 1);
  const auto results = [](const Tensor& x) {
    const Tensor loss = cross_entropy(x, zeros({x.dim(0)}, i32));
    return softmax(x) + loss + grad(loss, x);
  };
  CHECK(all_finite(compiled_value({3, 3}, {1e4, -2e4, 3e4, -1e14, 2e14, -3e14, 0, -INFINITY, 1}, results, schedules)));
  CHECK(compiled_value({2, 1}, {5, -1e14}, results, schedules) == Values{1, 1});
}

TEST_CASE("a sum of ones is exact under every kind of schedule") {
  for (int schedules = 0; schedules < 12; ++schedules) {
    CHECK(compiled_value(
              {17, 13}, Values(221, 1),
              [](const Tensor& x) {
                return compute({}, [&] {
                  return sum({13, 17},
                             [&](Index i, Index j) { return select(i + j >= 0 && x(j, i) < i + j + 2, x(j, i), 0); });
                });
              },
              schedules) == Values{221});
  }
}

TEST_CASE("contractions of extents 1, 7, 16 and 31 match the interpreter") {
  constexpr std::array extents = {1, 7, 16, 31};
  for (int n = 0; n < 16; ++n) {
    Step step("extents");
    const Tensor x = step.input("x", {extents.at(n % 4), extents.at(n / 4)});
    const Tensor w = step.fixed_input("w", {extents.at((n + n / 4) % 4), x.dim(1)});
    step.output("y", linear(x, w));
    step.output("gradient", grad(square(linear(x, w)), w));
    CAPTURE(n);
    Compiled compiled(step, n + 1);
    require_agreement(step, compiled);
  }
}

TEST_CASE("assignments read old values, and later reads see them", "[gpu]") {
  const int schedules = GENERATE(0, 1, 2);
  Step step("assign");
  const Tensor w = step.state("w", {2, 12, 13, 17}, f32, init::ones());
  const Tensor before = sum(w);
  step.assign(w, w + 1);
  step.entry("train").output("change", sum(w) - before);
  for (const int side : {8, 1024}) {
    const Tensor m = step.state("m", {side, side}, f32, [&](const Shape& shape, const Tensor&) {
      return compute(shape, [&](Index i, Index j) { return i * side + j; });
    });
    step.assign(m, m - 0.5 * transpose(m));
  }
  Compiled compiled(step, schedules);
  CHECK(compiled.run("train").at("change").values() == Values{5304});
  CHECK(compiled.get("w").values() == Values(5304, 2));
  for (const int side : {8, 1024}) {
    Values expected;
    for (int i = 0; i < side; ++i) {
      for (int j = 0; j < side; ++j) expected.push_back(i * side + j - 0.5 * (j * side + i));
    }
    require_close(compiled.get(side == 8 ? "m" : "m_2").values(), expected, 0);
  }
}

TEST_CASE("a step in which every extent is 1 trains", "[gpu]") {
  Step step("unit");
  const Tensor w = step.parameter("w", {}, init::zeros());
  step.minimize(mse_loss(w * step.input("x", {1, 1}), ones({1, 1})), Sgd{.learning_rate = 0.25});
  Compiled compiled(step, GENERATE(0, 1));
  for (const double loss : {1.0, 0.25, 0.0625})
    CHECK(compiled.run("train", {{"x", Array::of(f32, {1})}}).at("loss").values() == Values{loss});
}

TEST_CASE("the small workloads match the interpreter") {
  const std::string name = GENERATE("tiny", "mlp", "cnn", "resnet");
  CAPTURE(name);
  const Step step = workloads::by_name(name + "_small");
  Compiled compiled(step, 1);
  require_agreement(step, compiled, name == "tiny" ? 5 : 2, -1, 2e-3);
}

TEST_CASE("weights in panels, a tied table and a recurrent layer train like the interpreter") {
  Step step("mixed");
  const Tensor ids = step.input("ids", {5, 3}, i32);
  const Tensor table = step.parameter("table", {5, 3}, init::normal());
  const Tensor states = nn::gru(step, "gru", embedding(ids, table), 16);
  const Tensor hidden = nn::linear(step, "out", tanh(nn::linear(step, "wide", nn::dropout(step, states, 0.2), 64)), 3);
  step.minimize(cross_entropy(linear(hidden, table), ids), Adam{.epsilon = 1e-3}, {.clip_norm = 0.1});
  Compiled compiled(step, GENERATE(0, 1));
  require_agreement(step, compiled, 3, -1, 1e-3);
  CHECK_THROWS(compiled.get("table.exp_avg_2"));
}

TEST_CASE("each use of a repeated id adds once", "[gpu]") {
  Step step("ids");
  const Tensor table = step.parameter("table", {3, 40}, init::zeros());
  step.minimize(sum(embedding(step.input("ids", {6}, i64), table)), Sgd{.learning_rate = 1});
  Compiled compiled(step, GENERATE(0, 1, 2));
  compiled.run("train", {{"ids", Array::of(i64, {0, 2, 2, 0, 2, 2})}});
  Values expected(120, 0);
  std::fill_n(expected.begin(), 40, -2);
  std::fill_n(expected.begin() + 80, 40, -4);
  CHECK(compiled.get("table").values() == expected);

  for (const double id : {-1.0, 3.0, 4294967296.0}) {
    CHECK_THROWS_WITH(compiled.run("train", {{"ids", Array::of(i64, {0, 1, id})}}),
                      Contains("'ids' is " + std::to_string(std::llround(id)) + " at position [2], outside 0 to 2"));
  }
  CHECK(compiled.get("table").values() == expected);
}

TEST_CASE("an index computed from a float is checked", "[gpu]") {
  Step step("lookup");
  step.output("y", embedding(cast(floor(step.input("u", {2})), i32), constant({2}, {10, 20})));
  Compiled compiled(step);
  CHECK(compiled.run("predict", {{"u", Array::of(f32, {1.5, 0})}}).at("y").values() == Values{20, 10});
  for (const double u : Values{-0.1, 1e30, NAN}) {
    CHECK_THROWS_WITH(compiled.run("predict", {{"u", Array::of(f32, {0, u})}}),
                      Contains("computed from 'u'") && Contains("[1]"));
  }
}

TEST_CASE("a short batch equals a step compiled at that size") {
  const auto build = [](int batch) {
    Step step("short");
    const Tensor z =
        nn::batch_norm(step, "bn", nn::linear(step, "fc", step.input("x", {batch, 5}), 9, {.bias = false}));
    step.minimize(cross_entropy(matmul(z, transpose(tanh(z))), arange(z.dim(0))), Sgd{.learning_rate = 0.1});
    return step;
  };
  const Arrays inputs = random_inputs(build(3).program().entry("train"), 1);
  Compiled roomy(build(10), GENERATE(0, 1, 2));
  Compiled exact(build(3));
  require_close(roomy.run("train", inputs).at("loss").values(), exact.run("train", inputs).at("loss").values());
  for (const char* name : {"fc.weight", "bn.weight", "bn.running_var"})
    require_close(roomy.get(name).values(), exact.get(name).values());
}

TEST_CASE("values that are not finite change nothing", "[gpu]") {
  const bool guard = GENERATE(false, true);
  Step step("guard");
  const Tensor w = step.parameter("w", {9}, init::ones());
  step.minimize(sum(sqrt(relu(w * step.input("x", {1, 9})) + w - 1)), Adam{}, {.skip_non_finite = guard});
  Compiled compiled(step);
  const auto train = [&](double x) { return compiled.run("train", {{"x", Array::of(f32, Values(9, x))}}); };
  const auto state = [&] {
    return std::vector{compiled.get("w").bytes(), compiled.get("w.exp_avg").bytes(), compiled.get("step").bytes()};
  };
  const auto before = state();
  if (guard) {
    CHECK(train(NAN).empty());
    CHECK(train(0).empty()); // the loss is 0, and its gradient infinite
  } else {
    CHECK_THROWS_WITH(train(NAN), Contains("'loss' is not finite"));
  }
  CHECK(state() == before);
  CHECK(train(1).at("loss").values() == Values{9});
  CHECK(state() != before);
}

TEST_CASE("dropout masks differ by step, match the gradient's, and repeat by seed", "[gpu]") {
  Step step("dropout");
  const Tensor w = step.parameter("w", {500}, init::ones());
  const Tensor kept = nn::dropout(step, w, 0.5);
  step.entry("train").output("mask", kept);
  step.entry("train").output("gradient", grad(kept, w));
  step.entry("train").output("other", nn::dropout(step, w, 0.5));
  step.output("y", kept);
  Compiled compiled(step, 1);
  const Arrays first = compiled.run("train");
  const Values mask = first.at("mask").values();
  CHECK(std::count(mask.begin(), mask.end(), 2) == Approx(250).margin(40));
  CHECK(first.at("gradient").values() == mask);
  CHECK(first.at("other").values() != mask);
  CHECK(compiled.run("train").at("mask").values() != mask);
  CHECK(compiled.run("predict").at("y").values() == Values(500, 1));
  CHECK(Compiled(step, 0, backend::make_target("host", 1)).run("train").at("mask").values() == mask);
  CHECK(Compiled(step, 0, backend::make_target(), 1).run("train").at("mask").values() != mask);
}

TEST_CASE("the remainder of a large float is exact", "[gpu]") {
  CHECK(compiled_value(
            {3}, {1e9, -1e9, 4.5}, [](const Tensor& x) { return x % 3; }, 0) == Values{1, 2, 1.5});
}

TEST_CASE("a metric stays accurate over many batches") {
  Step step("long");
  step.metric("mean", step.input("x", {1}));
  Compiled compiled(step);
  const Arrays inputs = {{"x", Array::of(f32, {0.1})}};
  for (int call = 0; call < 20000; ++call) compiled.run("train", inputs);
  CHECK(compiled.run("train_metrics").at("mean").values()[0] == Approx(0.1).epsilon(1e-6));
}
