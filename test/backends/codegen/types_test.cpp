// Narrow and wide types in generated code.

#include <catch2/catch.hpp>

#include "support/half.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using Catch::Contains;
using Values = std::vector<double>;

TEST_CASE("sums of 16-bit values accumulate in f32", "[gpu]") {
  Step step("sums");
  step.output("count", sum(step.fixed_input("ones", {100'000}, bf16)));
  step.output("mean", mean(step.fixed_input("x", {12, 49}, bf16)));
  Values x(std::size_t{12} * 49);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = 1 + static_cast<double>(i % 7) / 128;
  const Arrays inputs = {{"ones", Array::of(bf16, Values(100'000, 1))}, {"x", Array::of(bf16, x)}};
  const Arrays got = Compiled(step, GENERATE(0, 1)).run("predict", inputs);
  CHECK(got.at("count").values() == Values{100'000});
  require_close(got.at("mean").values(), {1 + 3.0 / 128}, 1e-6);
}

TEST_CASE("every 16-bit value widens exactly, and every f32 rounds to the nearest", "[gpu]") {
  const DType type = GENERATE(f16, bf16);
  const int digits = type == f16 ? 10 : 7;
  const int bias = type == f16 ? 15 : 127;
  const int infinity = (2 * bias + 1) << digits;
  // The value of these bits, by the format's definition.
  const auto value_of = [&](int bits) {
    const int exponent = bits >> digits;
    return std::ldexp(bits % (1 << digits) + (exponent > 0 ? 1 << digits : 0), std::max(exponent, 1) - bias - digits);
  };
  std::vector<std::uint16_t> all;
  Values exact;
  Values between;
  Values nearest;
  for (int bits = type == f16 ? 0 : 1 << digits; bits < infinity; ++bits) { // f32 flushes what bf16 has below that
    const double sign = bits % 3 == 0 ? -1 : 1;
    all.push_back(bits | (sign < 0 ? 0x8000 : 0));
    exact.push_back(sign * value_of(bits));
    const auto middle = static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
    const double above = bits + 1 == infinity ? INFINITY : value_of(bits + 1);
    between.insert(between.end(),
                   {sign * std::nextafter(middle, 0.0F), sign * middle, sign * std::nextafter(middle, INFINITY)});
    nearest.insert(nearest.end(), {exact.back(), bits % 2 == 0 ? exact.back() : sign * above, sign * above});
  }
  all.insert(all.end(), {static_cast<std::uint16_t>(infinity), static_cast<std::uint16_t>(infinity | 0x8000), 0x7FFF});
  for (Values* list : {&exact, &between, &nearest}) list->insert(list->end(), {INFINITY, -INFINITY, NAN});
  CHECK(value_of(infinity - 1) == (type == f16 ? 65504 : 0x1.FEp127));

  Step step("halves");
  step.output("wide", cast(step.constant("all", constant({all.size()}, type, std::as_bytes(std::span(all)))), f32));
  step.output("narrow", cast(step.fixed_input("x", {between.size()}), type));
  const Arrays inputs = {{"x", Array::of(f32, between)}};
  for (const Arrays& got :
       {Compiled(step).run("predict", inputs), Interpreter(step.program()).run("predict", inputs)}) {
    require_close(got.at("wide").values(), exact, 0);
    require_close(got.at("narrow").values(), nearest, 0);
  }
}

TEST_CASE("signed bytes wrap, promote and saturate", "[gpu]") {
  Step step("bytes");
  const Tensor x = step.fixed_input("x", {4}, i8);
  step.output("twice", x + x);
  step.output("mixed", x + bit_cast(x, u8));
  step.output("sum", sum(x * x));
  step.output("saturated", cast(x * 1.5, i8));
  const Arrays got = Compiled(step).run("predict", {{"x", Array::of(i8, {-128, -1, 3, 127})}});
  CHECK(got.at("twice").values() == Values{0, -2, 6, -2});
  CHECK(got.at("mixed").values() == Values{0, 254, 6, 254});
  CHECK(got.at("sum").values() == Values{11});
  CHECK(got.at("saturated").values() == Values{-128, -1, 4, 127});
}

TEST_CASE("a thousand updates of 1e-4 arrive at a 16-bit weight of 1") {
  Step step("small");
  const Tensor w = step.parameter("w", {3}, init::ones(), GENERATE(bf16, f16));
  step.minimize(-sum(w), Sgd{.learning_rate = 1e-4});
  Compiled compiled(step);
  for (int i = 0; i < 1000; ++i) compiled.run("train");
  require_close(compiled.get("w").values(), Values(3, 1.1), 0x1p-8);
  CHECK(compiled.get("w").values()[0] + compiled.get("w.remainder").values()[0] == Approx(1.1).epsilon(1e-4));
}

TEST_CASE("models train in each float type as the interpreter does", "[gpu]") {
  const DType type = GENERATE(f16, bf16, f64);
  Step step("typed");
  const Tensor x = step.input("x", {6, 3, 5}, type);
  const Tensor table = step.parameter("table", {4, 5}, init::normal(), type);
  const Tensor hidden = nn::layer_norm(step, "norm", tanh(x + embedding(step.input("ids", {6, 3}, i32), table)));
  const Tensor logits = nn::linear(step, "out", nn::batch_norm(step, "batch", flatten(hidden, 1)), 3);
  step.output("logits", cast(logits, type));
  step.minimize(cross_entropy(logits, step.input("label", {6}, i32)), Sgd{.learning_rate = 0.125},
                {.clip_norm = 5, .accumulate = type == f64 ? 2 : 1, .skip_non_finite = true});
  CHECK(step.tensor("out.weight").type() == real_type(type));
  // First values are drawn in f32, and metrics are summed in it.
  Compiled compiled(step);
  Interpreter interpreter(step.program());
  for (auto& [name, value] : interpreter.variables) value = compiled.get(name);
  for (int call = 0; call < 4; ++call) {
    const Arrays inputs = random_inputs(step.program().entry("train"), call, 6 - call % 2);
    require_close(compiled.run("train", inputs).at("loss").values(),
                  interpreter.run("train", inputs).at("loss").values(), type == f64 ? 1e-13 : 1e-3);
  }
}

TEST_CASE("an update that leaves its type's range fails the call", "[gpu]") {
  const auto [type, largest] = GENERATE(std::pair(f16, 6e4), std::pair(bf16, 3e38), std::pair(f64, 1e308));
  Step step("large");
  const Tensor w = step.parameter("w", {19}, init::zeros(), type);
  step.assign(w, w + step.fixed_input("x", {19}, real_type(type)));
  Compiled compiled(step);
  Values x(19);
  x[11] = largest;
  compiled.run("train", {{"x", Array::of(real_type(type), x)}});
  CHECK_THROWS_WITH(compiled.run("train", {{"x", Array::of(real_type(type), x)}}), Contains("'w' is not finite"));
}

TEST_CASE("an app gets and sets any floats as f32 or f64, and a value that does not fit changes nothing") {
  Step step("access");
  step.output("y", 2 * step.state("half", {2}, f16));
  Compiled compiled(step);
  const std::array fitting = {0.5, 65504.0};
  compiled.instance().set("half", HALOGRAD_F64, fitting.data(), 2);
  const std::array too_large = {1.0F, 7e4F};
  CHECK_THROWS_WITH(compiled.instance().set("half", HALOGRAD_F32, too_large.data(), 2), Contains("does not fit f16"));
  std::array<float, 2> got{};
  compiled.instance().get("half", HALOGRAD_F32, got.data(), 2);
  CHECK(got == std::array{0.5F, 65504.0F});
}
