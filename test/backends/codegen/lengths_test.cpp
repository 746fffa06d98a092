// Named axes: a step that is called at some length computes what one that is built for that length does.

#include <catch2/catch.hpp>

#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using Catch::Contains;

namespace {

using Model = std::function<Tensor(Step&, const Tensor& x)>;

/// Each takes [batch, time, 8].
const std::map<std::string, Model>& models() {
  static const std::map<std::string, Model> all = {
      {"encoder",
       [](Step& step, const Tensor& x) {
         const Tensor placed = x + embedding(arange(x.dim(1)), step.parameter("places", {64, 8}, init::normal()));
         const auto heads = [&](const char* name) {
           return transpose(reshape(nn::linear(step, name, placed, 8), {x.dim(0), x.dim(1), 2, 4}), 1, 2);
         };
         const Tensor q = rotary_embedding(heads("q"));
         const Tensor k = heads("k");
         const Tensor mixed = attention(q, k, heads("v"), {.causal = true});
         return nn::layer_norm(step, "ln", x + reshape(transpose(mixed, 1, 2), x.shape()));
       }},
      {"recurrent",
       [](Step& step, const Tensor& x) { return pick(nn::gru(step, "gru", x, 3, {.bidirectional = true}), 1, -1); }},
      {"windows",
       [](Step& step, const Tensor& x) {
         const Tensor y =
             nn::batch_norm(step, "bn", nn::conv1d(step, "conv", transpose(x), 3, 3, {.stride = 2, .padding = 1}));
         return nn::conv_transpose1d(step, "up",
                                     avg_pool1d(max_pool1d(y, 2, {.ceil_mode = true}), 2, {.ceil_mode = true}), 2, 3,
                                     {.stride = 2});
       }},
      {"parts",
       [](Step&, const Tensor& x) {
         const Tensor change = slice(x, 1, 1, max_extent) - slice(x, 1, 0, -1);
         return concat(
             {pad(change, {{1, 2}, {0, 0}}), slice(x, 1, -3, max_extent), roll(flip(x, 1), 7, 1), slice(x, 1, 1, 9, 2)},
             1);
       }},
      {"order",
       [](Step&, const Tensor& x) {
         return sort(x, 1).values * cumsum(x, 1) + mean(topk(x, 3, 1).values, 1, keep_dims);
       }},
      {"regrouped",
       [](Step&, const Tensor& x) {
         const Tensor wide = concat(std::vector(8, x), 2); // as wide as the capacity
         const Tensor swapped = reshape(wide, {x.dim(0), 64, x.dim(1)});
         return swapped * sum(reshape(x, {x.dim(0), 8, -1}), 1, keep_dims) +
                sum(square(reshape(x, {x.dim(0), -1, 4})), {1, 2}, keep_dims);
       }},
      {"paired",
       [](Step&, const Tensor& x) {
         const Tensor channels = transpose(x);
         const Tensor restored = interpolate(max_pool1d(pad(channels, {{0, 1}}), 2), {.scale = 2});
         return concat({sum(restored, 2, keep_dims), slice(channels, 2, 0, 4) * slice(channels, 2, -4, max_extent)}, 2);
       }},
      {"merged", [](Step& step, const Tensor& x) {
         return reshape(nn::linear(step, "fc", reshape(x, {x.dim(0) * x.dim(1), 8}), 2), {x.dim(0), x.dim(1), 2}) -
                variance(x, {1, 2}, keep_dims);
       }}};
  return all;
}

Step step_of(const Model& model, std::int64_t length, bool is_named) {
  Step step("lengths");
  const Tensor x = step.input("x", {3, is_named ? step.axis("time", length) : Dim(length), 8});
  const Tensor y = model(step, x);
  const Tensor total = mean(sin(y)) + sum(mean(y * cumsum(ones(y.shape()), 1), 1));
  step.output("total", total);
  step.output("dx", grad(total, x));
  for (const Tensor& parameter : step.parameters())
    step.output(parameter.node()->variable->name, grad(total, parameter));
  step.entry("predict").set_training();
  return step;
}

} // namespace

TEST_CASE("one library at lengths 5, 64 and 5 is as those built for each", "[gpu]") {
  const std::string name =
      GENERATE("encoder", "recurrent", "windows", "parts", "order", "regrouped", "paired", "merged");
  Compiled compiled(step_of(models().at(name), 64, true), name.size() % 2);
  for (const int length : {5, 64, 5}) {
    const ir::Program fixed = step_of(models().at(name), length, false).program();
    Arrays inputs = random_inputs(fixed.entry("predict"), 0, 2);
    inputs["time"] = Array::of(i32, {static_cast<double>(length)});
    const Arrays got = compiled.run("predict", inputs);
    for (const auto& output : Interpreter(fixed).run("predict", inputs)) {
      CAPTURE(name, length, output.first);
      require_close(got.at(output.first).values(), output.second.values(), 2e-3);
    }
  }
}

TEST_CASE("an entry point may have several named axes, and no batch", "[gpu]") {
  Step step("pinn");
  const auto field = [&](const Scope&, const Tensor& at) {
    return nn::linear(step, "out", tanh(nn::linear(step, "fc", at, 8)), 1);
  };
  const Tensor inside = step.fixed_input("inside", {step.axis("interior", 20), 2});
  const Tensor edge = step.fixed_input("edge", {step.axis("boundary", 9), 2});
  const Tensor slope = grad(sum(field(step.scope("u"), inside)), inside);
  step.output("slope", slope);
  step.minimize(mean(square(slope - 1)) + mean(square(field(step.share("u"), edge))), Sgd{.learning_rate = 0.1});
  Compiled compiled(step, 5);
  require_agreement(step, compiled, 3);
}

TEST_CASE("named axes that an operator pairs must be equally long", "[gpu]") {
  Step step("pairs");
  const Tensor a = step.fixed_input("a", {step.axis("n", 8)});
  const Tensor b = step.fixed_input("b", {step.axis("m", 8)});
  const auto replace = [&](const std::vector<Tensor>&, const std::vector<Tensor>&) { return Scanned{{b}, {}}; };
  const std::map<std::string, Tensor> results = {{"sum", a + b},
                                                 {"select", select(a > 0, b, a)},
                                                 {"stack", stack({a, b}, 0)},
                                                 {"matmul", matmul(b, a)},
                                                 {"einsum", einsum("i,i->i", {b, a})},
                                                 {"loss", cross_entropy(stack({b, -b}, 1), cast(a, i32))},
                                                 {"index_add", index_add(zeros({2}), 0, cast(a, i32), b)},
                                                 {"scan", scan({a}, 2, replace).carries[0]},
                                                 {"reshape", reshape(a, b.shape())},
                                                 {"linear", nn::linear(step, "fc", a, 1) + sum(b)}};
  for (const auto& [name, result] : results) step.entry(name).output("y", sum(result));
  Compiled compiled(step);
  Interpreter interpreter(step.program());
  const auto at = [](int n, int m) {
    return Arrays{{"a", Array::of(f32, std::vector<double>(n, 1))},
                  {"b", Array::of(f32, std::vector<double>(m, 2))},
                  {"n", Array::of(i32, {1.0 * n})},
                  {"m", Array::of(i32, {1.0 * m})}};
  };
  for (const auto& result : results) {
    const std::string& name = result.first;
    CAPTURE(name);
    const int equal = name == "linear" ? 8 : 3;
    require_close(compiled.run(name, at(equal, equal)).at("y").values(),
                  interpreter.run(name, at(equal, equal)).at("y").values(), 1e-5);
    for (const Arrays& unequal : {at(2, 5), at(5, 2)}) {
      CHECK_THROWS_WITH(compiled.run(name, unequal), Contains("lengths_test.cpp:") && Contains(", and must be "));
      CHECK_THROWS_WITH(interpreter.run(name, unequal), Contains(", and must be "));
    }
  }
}

TEST_CASE("a step that merges its batch with a named axis takes another batch size") {
  const auto tokens = [](int batch) {
    Step step("tokens");
    const Tensor rows = reshape(step.input("x", {batch, step.axis("time", 5), 3}), {-1, 3});
    step.output("y", mean(square(nn::linear(step, "fc", rows, 2))));
    return step;
  };
  const int batch = GENERATE(2, 9);
  const Step resized = deserialize(serialize(tokens(4)), {.batch = batch});
  const Arrays inputs = random_inputs(tokens(batch).program().entry("predict"), 0);
  require_close(Compiled(resized).run("predict", inputs).at("y").values(),
                Interpreter(tokens(batch).program()).run("predict", inputs).at("y").values(), 1e-5);
}

TEST_CASE("a length or a position out of range is an error", "[gpu]") {
  Step step("limits");
  const Tensor x = step.fixed_input("x", {step.axis("time", 4)});
  const Tensor number = step.fixed_input("number", {}, i32);
  const Tensor cache = step.state("cache", {4});
  step.entry("named").output("y", sum(slice(x, 0, 1, max_extent)));
  step.entry("counted").output("y", sum(ones({counted(number, 4)})));
  step.entry("cached").assign(cache, index_add(cache, 0, unsqueeze(number, 0), ones({1})));
  Compiled compiled(step);
  Interpreter interpreter(step.program());
  const auto check = [&](const char* entry, int value, const char* message) {
    const Array given = Array::of(i32, {static_cast<double>(value)});
    const Arrays inputs = {
        {"x", Array::of(f32, std::vector<double>(value == 1 ? 1 : 4))}, {"time", given}, {"number", given}};
    CHECK_THROWS_WITH(compiled.run(entry, inputs), Contains(message));
    CHECK_THROWS_WITH(interpreter.run(entry, inputs), Contains(message));
  };
  check("named", 0, "the axis 'time' takes a length of 1 to 4, not 0");
  check("named", 5, "the axis 'time' takes a length of 1 to 4, not 5");
  check("named", 1, "is 0, which is too small");
  check("counted", 5, "is 5, which is more than the capacity of 4");
  check("counted", -1, "is -1, which is too small");
  check("cached", -1, "'number' is -1");
  CHECK(compiled.get("cache").values() == std::vector<double>(4));
}
