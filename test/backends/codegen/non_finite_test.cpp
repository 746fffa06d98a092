// NaN and infinity in generated code: where they must show, and where they must not spread.

#include <catch2/catch.hpp>

#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using Catch::Contains;
using Values = std::vector<double>;

namespace {

/// Every output of `predict` is the interpreter's, with NaN in the same places.
Arrays agreed_outputs(const Step& step, const Arrays& inputs, std::uint64_t schedules,
                      const backend::Target& target = usual_target()) {
  Arrays got = Compiled(step, schedules, target).run("predict", inputs);
  for (const auto& [name, expected] : Interpreter(step.program()).run("predict", inputs)) {
    CAPTURE(name);
    require_close(got.at(name).values(), expected.values());
  }
  return got;
}

bool all_finite(const Array& array) {
  return std::ranges::all_of(array.values(), [](double value) { return std::isfinite(value); });
}

/// Its gradient is infinite where x is 0, though its loss is finite.
Step root_of_shifted(const Optimizer& optimizer, const MinimizeOptions& options = {}) {
  Step step("root");
  const Tensor x = step.input("x", {2, 19});
  const Tensor sound = step.parameter("sound", {19}, init::ones());
  step.minimize(mean(x * sound) + mean(sqrt(x + step.parameter("shift", {19}, init::zeros()))), optimizer, options);
  return step;
}

Arrays ones_with_zero_at(int position) {
  Values x(38, 1);
  if (position >= 0) x[position] = 0;
  return {{"x", Array::of(f32, x)}};
}

struct SignSteps {
  double learning_rate = 1e-3;
  void operator()(Update& u) const { u.assign(u.parameter, u.parameter - u.rate * sign(u.gradient)); }
};

} // namespace

TEST_CASE("comparisons and choices treat NaN as IEEE 754 does", "[gpu]") {
  Values left;
  Values right;
  for (const double a : Values{NAN, -INFINITY, -1, 0, 6, INFINITY}) {
    for (const double b : Values{NAN, -INFINITY, -1, 0, 6, INFINITY}) {
      left.push_back(a);
      right.push_back(b);
    }
  }
  Step step("comparisons");
  // LLVM is told that the result of a fused multiply-add is finite.
  const Tensor given = step.fixed_input("a", {36});
  const Tensor a = GENERATE(false, true) ? given * 2 + 1 : given;
  const Tensor b = step.fixed_input("b", {36});
  const std::vector<Tensor> tests = {(a < b), a <= b, (a > b), a >= b, a == b, a != b, a <= 0, a >= 6, 0 <= a, 6 > a};
  for (std::size_t i = 0; i < tests.size(); ++i) {
    const std::string name = std::to_string(i);
    step.output("is " + name, tests[i]);
    step.output("not " + name, !tests[i]);
    step.output("choice " + name, select(tests[i], a, b));
  }
  step.output("nothing", a * 0.0 + (a - a)); // NOLINT(misc-redundant-expression)
  step.output("reduced", stack({sum(a * 0.0), max(a), min(a), relu6(sum(a * b))}, 0));
  step.output("extremes", stack({minimum(a, b), maximum(a, b), clamp(a, -1, 1), multiply_no_nan(a, b)}, 0));
  step.output("activations", stack({relu(a), relu6(a), leaky_relu(a, 0.1), elu(a), hardsigmoid(a), softplus(a)}, 0));
  const Arrays inputs = {{"a", Array::of(f32, left)}, {"b", Array::of(f32, right)}};
  const Arrays got = agreed_outputs(step, inputs, GENERATE(0, 1));
  CHECK(got.at("is 6").values()[0] == 0);
  for (std::size_t row = 0; row < 6; ++row) CHECK(std::isnan(got.at("activations").values()[36 * row]));
  if (const backend::Target narrow = backend::make_target("x86-64-linux-sse41"); narrow.runs_here)
    agreed_outputs(step, inputs, 0, narrow);
}

TEST_CASE("a branch that is not taken adds nothing to a gradient", "[gpu]") {
  Step step("branches");
  const Tensor x = step.fixed_input("x", {4});
  const Tensor target = step.fixed_input("target", {4});
  const Tensor root = grad(select(x > 0, sqrt(x), 0.0), x);
  step.output("root", root);
  step.output("second", grad(root, x));
  step.output("masked", grad(select(is_finite(target), square(x - target), 0.0), x));
  step.output("others", grad(select(x > 0, log(x) + 1 / x + pow(x, 0.3) + log1p(x) + tanh(sqrt(x)), 0.0), x));
  const Tensor zero = x * 0.0;
  step.output("unit", grad(zero / maximum(sqrt(sum(square(zero))), 1e-3), zero));
  const Arrays got = agreed_outputs(
      step, {{"x", Array::of(f32, {-4, 0, 1, 100})}, {"target", Array::of(f32, {1, NAN, 3, NAN})}}, GENERATE(0, 1));
  require_close(got.at("root").values(), {0, 0, 0.5, 0.05});
  require_close(got.at("second").values(), {0, 0, -0.25, -0.00025});
  require_close(got.at("masked").values(), {-10, 0, -4, 0});
  require_close(got.at("unit").values(), Values(4, 1000));
  CHECK(all_finite(got.at("others")));
}

TEST_CASE("an example of NaN that the loss leaves out makes no weight's gradient NaN", "[gpu]") {
  Step step("masked");
  const Tensor x = step.input("x", {5, 3, 6, 6});
  const Tensor image = tanh(nn::conv2d(step, "conv", x, 4, 3, {.padding = 1}));
  const Tensor hidden = nn::layer_norm(step, "norm", gelu(nn::linear(step, "fc", flatten(image, 1), 17)));
  const Tensor loss =
      cross_entropy(nn::linear(step, "out", hidden, 3), step.input("label", {5}, i32), {.ignore_label = -100});
  const std::vector<Tensor> gradients = grad(loss, step.parameters());
  for (std::size_t i = 0; i < gradients.size(); ++i) step.output(std::to_string(i), gradients[i]);
  Arrays inputs = random_inputs(step.program().entry("predict"), 1);
  inputs["label"] = Array::of(i32, {0, -100, 2, 1, -100});
  inputs["x"].elements[108 + 50].real = NAN;
  inputs["x"].elements.back().real = INFINITY;
  for (const auto& [name, gradient] : agreed_outputs(step, inputs, GENERATE(0, 1, 2))) CHECK(all_finite(gradient));

  inputs["label"] = Array::of(i32, {0, 1, 2, 1, -100});
  CHECK_FALSE(all_finite(Compiled(step).run("predict", inputs).at("0")));
}

TEST_CASE("a class that cannot occur may have a logit of minus infinity", "[gpu]") {
  Step step("classes");
  const Tensor logits = step.input("logits", {1, 3});
  const Tensor loss = cross_entropy(logits, step.input("p", {1, 3}));
  step.output("loss", loss);
  step.output("gradient", grad(loss, logits));
  const Arrays got =
      agreed_outputs(step, {{"logits", Array::of(f32, {0, 0, -INFINITY})}, {"p", Array::of(f32, {0.25, 0.75, 0})}}, 0);
  require_close(got.at("loss").values(), {std::log(2)});
  require_close(got.at("gradient").values(), {0.25, -0.25, 0});
}

TEST_CASE("a norm of equal elements is zero, however large they are", "[gpu]") {
  Step step("constant");
  const Tensor x = step.input("x", {3, 768});
  step.output("y", layer_norm(x));
  step.output("variance", variance(x, -1));
  Values rows;
  for (const float value : {1234.F, 123.456F, 10000.7F}) rows.insert(rows.end(), 768, value);
  const Arrays got = Compiled(step, GENERATE(0, 1)).run("predict", {{"x", Array::of(f32, rows)}});
  require_close(got.at("y").values(), Values(rows.size(), 0));
  require_close(got.at("variance").values(), {0, 0, 0});
}

TEST_CASE("an update that is not finite fails its own call, and names the tensor", "[gpu]") {
  const Optimizer optimizer =
      GENERATE(as<Optimizer>(), Sgd{.learning_rate = 1e-3}, Adam{}, Adagrad{.learning_rate = 1e-3}, SignSteps{});
  const int position = GENERATE(0, 37);
  const Step step = root_of_shifted(optimizer);
  CHECK_NOTHROW(Compiled(step, position).run("train", ones_with_zero_at(-1)));
  CHECK_THROWS_WITH(Compiled(step, position).run("train", ones_with_zero_at(position)),
                    Contains("'shift' is not finite after its update"));
  CHECK_THROWS_WITH(Interpreter(step.program()).run("train", ones_with_zero_at(position)), Contains("'shift"));
}

TEST_CASE("clipping names a bad gradient before anything has changed", "[gpu]") {
  Compiled compiled(root_of_shifted(Sgd{}, {.clip_norm = 1}));
  CHECK_THROWS_WITH(compiled.run("train", ones_with_zero_at(3)), Contains("the gradient of 'shift'"));
  CHECK(compiled.get("sound").values() == Values(19, 1));
}

TEST_CASE("a batch is skipped whole if a gradient or any new state would not be finite", "[gpu]") {
  Compiled root(root_of_shifted(Adam{}, {.skip_non_finite = true}));
  CHECK(root.run("train", ones_with_zero_at(3)).empty());
  CHECK(root.get("sound").values() == Values(19, 1));
  CHECK_FALSE(root.run("train", ones_with_zero_at(-1)).empty());

  // The variance overflows, which makes the output zero and leaves the loss finite.
  Step step("statistics");
  step.minimize(mean(square(nn::batch_norm(step, "norm", step.input("x", {2, 1})) - 1)), Sgd{},
                {.skip_non_finite = true});
  Compiled statistics(step);
  CHECK(statistics.run("train", {{"x", Array::of(f32, {1e21, -1e21})}}).empty());
  CHECK(statistics.get("norm.running_var").values() == Values{1});
}

TEST_CASE("state that starts infinite may stay so") {
  Step step("best");
  const Tensor loss = mean(square(step.input("x", {2}) - step.parameter("w", {}, init::zeros())));
  const Tensor best = step.state("best", {2}, f32, init::constant(INFINITY));
  step.assign(best, select(arange(2) == 0, minimum(best, loss), best));
  step.minimize(loss, Sgd{});
  Compiled compiled(step);
  compiled.run("train", {{"x", Array::of(f32, {2, 2})}});
  CHECK(compiled.get("best").values() == Values{4, INFINITY});
}
