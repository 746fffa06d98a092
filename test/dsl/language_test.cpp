// The language against known answers, in the interpreter.

#include <catch2/catch.hpp>

#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using Catch::Contains;
using Values = std::vector<double>;

namespace {

Values value_of(const Tensor& x) {
  Step step("value");
  step.output("y", x);
  return Interpreter(step.program()).run("predict").at("y").values();
}

/// The parameter after three steps on (w - 3)^2, from 1.
double descend(const Optimizer& optimizer, const MinimizeOptions& options = {}) {
  Step step("descend");
  step.minimize(square(step.parameter("w", {}, init::ones()) - 3), optimizer, options);
  Interpreter interpreter(deserialize(serialize(step)).program());
  for (int i = 0; i < 3; ++i) interpreter.run("train");
  return interpreter.variables.at("w").values()[0];
}

struct SignDescent {
  double learning_rate;
  void operator()(Update& u) const { u.assign(u.parameter, u.parameter - u.rate * sign(u.gradient)); }
};

Step classifier(int batch = 4) {
  Step step("classifier");
  const Tensor logits = nn::linear(step, "out", relu(nn::linear(step, "hidden", step.input("x", {batch, 5}), 6)), 3);
  step.minimize(cross_entropy(logits, step.input("label", {batch}, i32)), Sgd{.learning_rate = 0.1});
  return step;
}

} // namespace

TEST_CASE("operators give known values") {
  const Tensor m = constant({2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(value_of(m + constant({2, 1}, {10, 20})) == Values{11, 12, 13, 24, 25, 26});
  CHECK(value_of(matmul(m, transpose(m))) == Values{14, 32, 32, 77});
  CHECK(value_of(einsum("ij,kj", {m, m})) == Values{14, 32, 32, 77});
  CHECK(value_of(reshape(transpose(m), {2, 3})) == Values{1, 4, 2, 5, 3, 6});
  CHECK(value_of(concat({slice(m, 1, 0, 3, 2), pad(slice(m, 1, 1, 2), {{1, 0}}, 9)}, 1)) ==
        Values{1, 3, 9, 2, 4, 6, 9, 5});
  CHECK(value_of(mean(m, 0)) == Values{2.5, 3.5, 4.5});
  CHECK(value_of(argmax(constant({4}, {1, 7, 7, 2}))) == Values{1});
  CHECK(value_of(floor_divide(arange(3) * 7 - 7, -2)) == Values{3, 0, -4});
  CHECK(value_of(cast(constant({4}, {-1.9F, 300, NAN, 2.9F}), u8)) == Values{0, 255, 0, 2});
  CHECK(value_of(bit_cast(ones({}), u32) >> 23) == Values{127});
  CHECK(value_of(bucketize(m, {2, 4.5F})) == Values{0, 0, 1, 1, 2, 2});
  CHECK(value_of(conv_transpose1d(constant({1, 1, 2}, {1, 10}), constant({1, 1, 3}, {1, 2, 3}), {}, {.stride = 2})) ==
        Values{1, 2, 13, 20, 30});
  CHECK(value_of(top_k_accuracy(m, arange(2), 2)) == Values{0.5});
  require_close(value_of(cross_entropy(m, arange(2))), {std::log(std::exp(1) + std::exp(2) + std::exp(3)) - 1.5},
                1e-12);
  require_close(value_of(huber_loss(m, zeros({2, 3}), 2)), {(0.5 + 2 + 4 + 6 + 8 + 10) / 6}, 1e-12);
  require_close(value_of(gelu(ones({})) + gelu_tanh(ones({}))), {0.8413447461 + 0.8411919906}, 1e-9);
  CHECK(value_of(
            grad(custom_gradient(round(m), {m}, [](const Tensor& g) { return std::vector{2 * g}; }) * stop_gradient(m),
                 m)) == Values{2, 4, 6, 8, 10, 12});
  CHECK(value_of(grad(sum(stop_gradient(m)), m)) == Values(6, 0));
}

// The expected values are torch.optim's, in float64.
TEST_CASE("optimizers follow PyTorch") {
  const auto near = [](double value) { return Approx(value).epsilon(1e-6); };
  CHECK(descend(Sgd{.learning_rate = 0.1, .momentum = 0.9, .dampening = 0.5}) == near(2.49600000));
  CHECK(descend(Sgd{.learning_rate = 0.1, .momentum = 0.5, .weight_decay = 0.1, .nesterov = true}) == near(2.44254663));
  CHECK(descend(Adam{.learning_rate = 0.1, .weight_decay = 0.5}) == near(1.29900997));
  CHECK(descend(AdamW{.learning_rate = 0.1, .weight_decay = 0.5}) == near(1.14236064));
  CHECK(descend(Adagrad{.learning_rate = 0.1, .rate_decay = 0.2, .initial_accumulator = 2}) == near(1.18884754));
  CHECK(descend(RmsProp{.momentum = 0.5, .centered = true}) == near(1.33582909));
  CHECK(descend(SignDescent{0.25}) == 1.75);
  CHECK(descend(SignDescent{1}, {.schedule = schedule::step(1, 0.5)}) == 2.75);
  CHECK(descend(SignDescent{0.5}, {.schedule = schedule::warmup(2, schedule::cosine(9))}) == 2.25);
  CHECK(descend(Sgd{.learning_rate = 0.5}, {.clip_norm = 1}) == near(2.5));
  CHECK(descend(Sgd{.learning_rate = 0.25}, {.accumulate = 2}) == 2);
}

TEST_CASE("metrics add up over batches of different sizes") {
  Step step("metrics");
  const Tensor p = step.input("p", {3});
  const Tensor label = step.input("label", {3});
  step.metric("entropy", normalized_entropy(p, label));
  step.metric("auc", auc(p, label));
  step.metric("mean", mean(p));
  Interpreter interpreter(step.program());
  const auto feed = [&](const Values& ps, const Values& labels) {
    interpreter.run("evaluate", {{"p", Array::of(f32, ps)}, {"label", Array::of(f32, labels)}});
  };
  feed({0.2, 0.3}, {1, 0});
  CHECK(interpreter.run("evaluate_metrics").at("entropy").values()[0] == Approx(1.4183).margin(1e-4));
  feed({0.1, 0.4, 0.35}, {0, 0, 1});
  feed({0.8}, {1});
  const Arrays metrics = interpreter.run("evaluate_metrics");
  CHECK(metrics.at("auc").values()[0] == Approx(0.75));
  CHECK(metrics.at("mean").values()[0] == Approx(0.4125));
}

TEST_CASE("errors name the operator, the shapes and the line") {
  const Tensor a = zeros({2, 3});
  const Tensor b = zeros({4, 5});
  const auto here = [](int line) { return Contains("language_test.cpp:" + std::to_string(line)); };
  const auto message = [](const std::function<void()>& f) -> std::string {
    try {
      f();
    } catch (const Error& error) {
      return error.what();
    }
    return "no error";
  };
  const int line = __LINE__;
  const std::string sum_error = message([&] { a + b; });
  const std::string product_error = message([&] { matmul(a, b); });
  const std::string loss_error = message([&] { mse_loss(a, b); });
  for (const std::string& error : {sum_error, product_error, loss_error})
    CHECK_THAT(error, Contains("[2, 3] and [4, 5]"));
  CHECK_THAT(sum_error, here(line + 1) && Contains("operator+"));
  CHECK_THAT(product_error, here(line + 2) && Contains("matmul"));
  CHECK_THAT(loss_error, here(line + 3) && Contains("mse_loss"));
  CHECK_THROWS_WITH(compute({3}, [&](Index i) { return a(0, i + 1); }), Contains("index 3 is read on axis 1"));
  CHECK_THROWS_WITH(compute({3}, [&](Index i, Index j) { return a(i, j); }), Contains("takes 2 indices"));
  CHECK_THROWS_WITH(zeros({3, 0}), Contains("extent"));
  CHECK_THROWS_WITH(a & 1, Contains("does not take f32"));

  Step step("bits");
  const Tensor w = step.parameter("w", {}, init::ones());
  CHECK_THROWS_WITH(step.minimize(bit_cast(bit_cast(w, u32) & 0xFFFF0000U, f32), Sgd{}),
                    Contains("bit_cast has no derivative"));
}

TEST_CASE("names are scoped, and sharing is explicit") {
  Step step("names");
  const auto tower = [&](int width) { return nn::linear(step, "fc", nn::linear(step, "fc", zeros({2, width}), 3), 3); };
  for (int i = 0; i < 2; ++i) {
    const Scope scope = step.scope("tower");
    tower(4);
  }
  CHECK(step.tensor("tower_2.fc_2.bias").rank() == 1);
  const Scope shared = step.share("tower");
  tower(4);
  CHECK(step.parameters().size() == 8);
  const Scope nested = step.share("");
  CHECK_THROWS_WITH(tower(5), Contains("'tower.fc.weight'") && Contains("[3, 4]") && Contains("[3, 5]"));
  CHECK_THROWS_WITH(check_subset(classifier(), step),
                    Contains("'hidden.bias' is missing") && Contains("'out.weight' is missing"));

  Step stack("stack");
  nn::sequential(
      stack, "net", zeros({1, 2}),
      {[](Step& s, const Tensor& x) { return nn::linear(s, "", x, 3); }, relu, [](const Tensor& x) { return 2 * x; }});
  CHECK(stack.tensor("net.0.weight").dim(0) == 3);
}

TEST_CASE("initialisers depend only on the seed and the name") {
  const auto draw = [](std::int64_t seed, bool other_first) {
    Step step("init");
    if (other_first) step.parameter("other", {3}, init::normal());
    step.parameter("w", {4000}, init::normal(2, 1));
    return Interpreter(step.program(), seed).variables.at("w").values();
  };
  const Values w = draw(1, false);
  CHECK(w == draw(1, true));
  CHECK(w != draw(2, false));
  CHECK(std::accumulate(w.begin(), w.end(), 0.0) / 4000 == Approx(1).margin(0.1));
  CHECK(std::inner_product(w.begin(), w.end(), w.begin(), 0.0) / 4000 == Approx(5).margin(0.35));
}

TEST_CASE("a step file is the same every time, and its settings can be changed") {
  const std::string bytes = serialize(classifier());
  CHECK(serialize(classifier()) == bytes);
  CHECK(serialize(deserialize(bytes)) == bytes);

  const ir::Program wider = deserialize(bytes, {.batch = 9}).program();
  const Arrays inputs = random_inputs(wider.entry("train"), 1);
  Interpreter changed(wider);
  Interpreter rebuilt(classifier(9).program());
  changed.run("train", inputs);
  rebuilt.run("train", inputs);
  CHECK(changed.variables.at("hidden.weight").values() == rebuilt.variables.at("hidden.weight").values());

  const Step adam = deserialize(bytes, {.optimizer = Adam{}, .freeze = {"hidden"}});
  CHECK(adam.tensor("out.bias.exp_avg").rank() == 1);
  CHECK_THROWS(adam.tensor("hidden.bias.exp_avg"));

  Step fixed("fixed");
  fixed.output("y", fixed.input("x", {4}) + ones({4}));
  CHECK_THROWS_WITH(deserialize(serialize(fixed), {.batch = 8}), Contains("batch size cannot be changed"));
  CHECK_THROWS_WITH(deserialize(bytes.substr(0, bytes.size() - 1)), Contains("truncated"));
  CHECK_THROWS_WITH(deserialize("halograd-step 99 0 0 x\n"), Contains("format version 99"));
}

TEST_CASE("groups and several losses train their own parameters at their own rates") {
  Step step("groups");
  const Tensor a = step.parameter("a", {}, init::zeros());
  const Tensor b = step.parameter("b", {}, init::zeros());
  const Tensor c = step.parameter("c", {}, init::zeros());
  step.minimize(a + b + c, Sgd{.learning_rate = 1},
                {.parameters = {{a}}, .groups = {{{b}, Sgd{.learning_rate = 0.25}}}});
  step.minimize(a * c, Sgd{.learning_rate = 8}, {.name = "second", .parameters = {{c}}});
  Interpreter interpreter(deserialize(serialize(step)).program());
  interpreter.variables.at("learning_rate") = Array::of(f32, {2});
  interpreter.run("train");
  CHECK(interpreter.variables.at("a").values() == Values{-2});
  CHECK(interpreter.variables.at("b").values() == Values{-0.5});
  CHECK(interpreter.variables.at("c").values() == Values{16}); // the second loss sees the updated a
}

TEST_CASE("operators that cannot keep a batch's length refuse a short batch") {
  using Operator = std::function<Tensor(const Tensor&)>;
  for (const Operator& f : std::vector<Operator>{[](const Tensor& x) { return slice(x, 0, 1, 4); },
                                                 [](const Tensor& x) { return flatten(transpose(x)); },
                                                 [](const Tensor& x) {
                                                   return concat({x, x}, 0);
                                                 },
                                                 [](const Tensor& x) {
                                                   return reshape(x, {-1, 4});
                                                 },
                                                 [](const Tensor& x) {
                                                   return pad(x, {{1, 0}, {0, 0}}, 1);
                                                 }}) {
    Step step("short");
    step.output("y", mean(f(step.input("x", {4, 2}))));
    Interpreter interpreter(step.program());
    CHECK(interpreter.run("predict", {{"x", Array::of(f32, Values(8, 1))}}).at("y").values()[0] == Approx(1));
    CHECK_THROWS_WITH(interpreter.run("predict", {{"x", Array::of(f32, Values(4, 1))}}),
                      Contains("needs full batches"));
  }
}

TEST_CASE("the library's operators do not keep the old batch size") {
  const auto build = [](int batch) {
    Step step("resized");
    const Tensor x = step.input("x", {batch, 1});
    step.output("top", argmax(x, 0));
    step.output("accuracy", accuracy(matmul(x, transpose(x)), arange(x.dim(0))));
    step.output("draws", transpose(uniform({3, x.dim(0)}, zeros({}, i64))));
    return step;
  };
  const Arrays inputs = {{"x", Array::of(f32, {0, 1, 2, 3, 4, 5, 6, 7})}};
  const Arrays got = Interpreter(deserialize(serialize(build(4)), {.batch = 8}).program()).run("predict", inputs);
  for (const auto& [name, expected] : Interpreter(build(8).program()).run("predict", inputs))
    CHECK(got.at(name).values() == expected.values());
}

TEST_CASE("gradients touch nothing that the value does not") {
  const Tensor a = ones({6});
  const Tensor b = constant({9}, {1, 2, 3, 4, 5, 6, 7, 8, INFINITY});
  const Tensor y = compute({4}, [&](Index j) { return sum(3, [&](Index k) { return a(j + k) * b(2 * j); }); });
  CHECK(value_of(grad(y, a)) == Values{1, 4, 9, 15, 12, 7});

  Step step("settled");
  const Tensor x = constant({2, 1}, {INFINITY, 1});
  step.output("gradient", grad(nn::batch_norm(step, "bn", x, {.epsilon = 0}), x));
  CHECK(Interpreter(step.program()).run("predict").at("gradient").values() == Values{1, 1});
}

TEST_CASE("custom gradients nest, and a certain wrong prediction has a gradient") {
  const auto scaled = [](const Tensor& x, const std::function<Tensor(const Tensor&)>& rule) {
    return custom_gradient(x, {x}, [&](const Tensor& g) { return std::vector{rule(g)}; });
  };
  const Tensor x = ones({});
  const Tensor weight = full({}, 2.0);
  const Tensor y = scaled(x, [&](const Tensor& g) { return scaled(g, [](const Tensor& h) { return 100 * h; }); });
  CHECK(value_of(grad(grad(y * weight, x), weight)) == Values{100});

  const Tensor p = zeros({1});
  CHECK(value_of(grad(binary_cross_entropy(p, ones({1})), p))[0] == Approx(-1e12));
}
