// Frozen weights in narrow types, and --precision bf16.

#include <catch2/catch.hpp>

#include "backends/link/schedule_space.h"
#include "support/files.h"
#include "support/process.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using Catch::Contains;

namespace {

std::vector<float> drawn_weights(std::int64_t count) {
  std::vector<float> values(count);
  std::uint32_t state = 1;
  for (float& value : values)
    value = static_cast<float>((state = state * 1664525 + 1013904223) >> 8) * 0x1p-26F - 0.125F;
  return values;
}

Initializer known_weights() {
  return [](const Shape& shape, const Tensor&) { return constant(shape, drawn_weights(element_count(shape))); };
}

/// A table that is tied to the output, matrices of both orientations and a filter, under adapters.
Step frozen_model(std::int64_t width, const Initializer& first = known_weights()) {
  Step step("frozen");
  const Tensor table = step.parameter("table", {144, width}, first);
  Tensor x = embedding(step.input("ids", {5, 4}, i32), table) * step.parameter("gain", {width}, init::ones());
  x = tanh(nn::linear(step, "up", x, 112, {.weight_init = first}));
  x = transpose(conv1d(transpose(x, 1, 2), step.parameter("filter", {64, 112, 3}, first), {}, {.padding = 1}), 1, 2);
  x = matmul(x, step.parameter("down", {64, width}, first));
  add_lora(step, {.targets = "up|down", .rank = 2});
  step.train_only("gain");
  step.minimize(cross_entropy(linear(x, table), step.input("labels", {5, 4}, i32)), Sgd{.learning_rate = 0.1});
  return step;
}

Step one_matrix(std::int64_t width, FrozenType type) {
  Step step("one");
  step.output("y", linear(step.input("x", {2, width}), step.parameter("w", {128, width}, init::normal())));
  set_frozen_type(step, type);
  return step;
}

std::vector<double> as_doubles(const std::vector<float>& values) { return {values.begin(), values.end()}; }

backend::Target with_precision(backend::Target target, bool multiplies_pairs) {
  if (target.has_tensor_cores()) target = backend::make_target("host-cuda-cuda_capability_75");
  target.precision = backend::Precision::BF16;
  target.multiplies_pairs = multiplies_pairs;
  target.fusion_groups = !multiplies_pairs;
  return target;
}

Step dense_model(std::int64_t rows = 64) {
  Step step("dense");
  const Tensor x = step.input("x", {rows / 2, 2, 96});
  const Tensor hidden = gelu(nn::linear(step, "first", x, 330));
  step.minimize(mean(square(nn::linear(step, "third", relu(nn::linear(step, "second", hidden, 330)), 70))), Sgd{1});
  return step;
}

} // namespace

TEST_CASE("frozen types compute what the interpreter does", "[gpu]") {
  const FrozenType type = GENERATE(FrozenType::BF16, FrozenType::F16, FrozenType::Int8, FrozenType::Int4);
  const auto [width, schedules] = GENERATE(std::pair(64, 0), std::pair(75, 1));
  CAPTURE(to_string(type), width);
  Step step = frozen_model(width);
  set_frozen_type(step, type);
  REQUIRE(step.program().narrow_parameters.size() == 4);
  Compiled compiled(step, schedules);
  require_agreement(step, compiled);
}

TEST_CASE("narrow weights are never widened whole, in a format of the user's own either") {
  constexpr std::int64_t side = 512;
  Step step("own");
  const Tensor x = step.input("x", {8, side}) * step.parameter("gain", {side}, init::ones());
  const std::vector<std::uint8_t> values(side * side, 5);
  const Tensor codes = step.constant("codes", constant({side, side}, i8, std::as_bytes(std::span(values))));
  const Tensor scales = step.constant("scales", constant({side, 4}, drawn_weights(side * 4)));
  const auto element = [&](const Index& j, const Index& k) { return cast(codes(j, k), f32) * scales(j, k / 128); };
  Tensor y;
  SECTION("as a tensor") { y = linear(x, compute({side, side}, element)); }
  SECTION("inside a sum") {
    y = compute(x.shape(), [&](const Index& i, const Index& j) {
      return sum(side, [&](const Index& k) { return x(i, k) * element(j, k); });
    });
  }
  SECTION("for a layer") {
    y = nn::linear(step, "layer", x, side, {.bias = false});
    store_as(step, step.tensor("layer.weight"), (packed_constant(step, "three", {side, side}, 3, values) - 4) * 0.01);
  }
  SECTION("as a parameter of 16 bits") {
    y = linear(x, step.parameter("half", {side, side}, known_weights(), bf16));
    step.freeze("half");
  }
  step.minimize(mean(tanh(y)), Sgd{});
  Compiled compiled(step);
  const halograd_program& program = compiled.instance().program();
  CHECK(program.arena_bytes + program.weights_bytes < side * side / 2);
  CHECK(program.frozen_bytes < 4 * side * side);
  require_agreement(step, compiled, 1);
}

TEST_CASE("quantised groups of zeros, with an outlier or cut short are within their format's error") {
  const auto [type, levels] = GENERATE(std::pair(FrozenType::Int8, 128), std::pair(FrozenType::Int4, 8));
  constexpr int width = 75;
  std::vector<float> values = drawn_weights(std::int64_t{128} * width);
  std::fill_n(values.begin(), 32, 0);
  values[40] = 1e6;
  values[width + 70] = -3;
  std::fill_n(&values[std::size_t{2} * width], 32, 1e-42F);
  Compiled compiled(one_matrix(width, type));
  compiled.instance().set("w", HALOGRAD_F32, values.data(), values.size());
  const std::vector<double> got = compiled.get("w").values();
  for (int i = 0; i < std::ssize(values); ++i) {
    const int begin = i - i % width % 32;
    const auto group = std::span(values).subspan(begin, std::min(32, width - begin % width));
    const double largest = std::abs(std::ranges::max(group, {}, [](float value) { return std::abs(value); }));
    REQUIRE(std::abs(got[i] - values[i]) <= 1.51 * largest / levels + 1e-37);
  }
  std::vector<double> x(width);
  x[70] = 1;
  CHECK(compiled.run("predict", {{"x", Array::of(f32, x)}}).at("y").values()[1] == got[width + 70]);

  const std::vector<float> decoded(got.begin(), got.end());
  compiled.instance().set("w", HALOGRAD_F32, decoded.data(), decoded.size());
  CHECK(compiled.get("w").values() == got);
  values[5] = INFINITY;
  CHECK_THROWS_WITH(compiled.instance().set("w", HALOGRAD_F32, values.data(), values.size()),
                    Contains("cannot hold inf"));
  CHECK(compiled.get("w").values() == got);
}

TEST_CASE("random first values are quantised as values from a file are") {
  const FrozenType type = GENERATE(FrozenType::BF16, FrozenType::Int8, FrozenType::Int4);
  const std::vector<double> exact = Compiled(one_matrix(75, FrozenType::F32)).get("w").values();
  Compiled compiled(one_matrix(75, type));
  const std::vector<double> drawn = compiled.get("w").values();
  const std::vector<float> values(exact.begin(), exact.end());
  compiled.instance().set("w", HALOGRAD_F32, values.data(), values.size());
  CHECK(drawn != as_doubles(values));
  CHECK(drawn == compiled.get("w").values());
}

TEST_CASE("a parameter in a format of its own cannot be trained") {
  Step step("refused");
  const Tensor w = step.parameter("w", {2, 2}, init::ones());
  CHECK_THROWS_WITH(store_as(step, w, w + 1), Contains("constants alone"));
  store_as(step, w, ones({2, 2}));
  step.train_only("w");
  step.minimize(sum(w), Sgd{});
  CHECK_THROWS_WITH(step.program(), Contains("'w' is stored in a narrow format"));
}

TEST_CASE("bf16 precision saves activations in half the memory, and leaves the forward pass as it is", "[gpu]") {
  const Step step = dense_model(256);
  const Arrays inputs = random_inputs(step.program().entry("train"), 0);
  Compiled exact(step);
  Compiled narrow(step, 0, with_precision(usual_target(), false));
  require_close(narrow.run("train", inputs).at("loss").values(), exact.run("train", inputs).at("loss").values(), 1e-6);
  CHECK(narrow.get("first.weight").values() != exact.get("first.weight").values());
  require_close(narrow.get("first.weight").values(), exact.get("first.weight").values(), 1e-4);

  Step deep("deep");
  Tensor x = deep.input("x", {512, 128});
  for (int i = 0; i < 20; ++i) x = tanh(nn::linear(deep, "layer", x, 128));
  deep.minimize(mean(x), Sgd{});
  const auto arena = [&](backend::Target target) {
    target.fusion_groups = false;
    return Compiled(deep, 0, target).instance().program().arena_bytes;
  };
  CHECK(arena(with_precision(usual_target(), false)) < 0.65 * arena(usual_target()));
}

TEST_CASE("bf16 precision does not round the input of a norm, whose mean may dwarf its spread") {
  Step step("shifted");
  const Tensor x = 0.1 * nn::linear(step, "first", step.input("x", {256, 32}), 128) + 100;
  const Tensor y = GENERATE(false, true) ? nn::batch_norm(step, "norm", x) : nn::layer_norm(step, "norm", x);
  step.minimize(mse_loss(y, step.input("y", {256, 128})), Sgd{.learning_rate = 1});
  const Arrays inputs = random_inputs(step.program().entry("train"), 0);
  Compiled exact(step);
  Compiled narrow(step, 0, with_precision(usual_target(), false));
  exact.run("train", inputs);
  narrow.run("train", inputs);
  require_close(narrow.get("first.weight").values(), exact.get("first.weight").values(), 1e-3);
}

TEST_CASE("products of bf16 pairs round their factors, and sum in f32") {
  const bool is_narrow = GENERATE(false, true);
  const auto product = [&](bool rounds) {
    Step step("pairs");
    const auto factor = [&](const Tensor& x) { return rounds ? cast(x, bf16) : x; };
    const Tensor w = step.parameter("w", {70, 96}, known_weights());
    const Tensor x = step.input("x", {35, 2, 96});
    const Tensor y = step.input("y", {35, 2, 70});
    step.output("forward", linear(factor(x), factor(w)));
    step.output("backward", matmul(factor(y), factor(w)));
    step.output("outer", matmul(transpose(reshape(factor(y), {y.dim(0).times(2), 70}), 0, 1),
                                reshape(factor(x), {x.dim(0).times(2), 96})));
    if (is_narrow) set_frozen_type(step, FrozenType::Int4);
    return step;
  };
  Compiled compiled(product(false), GENERATE(0, 1, 2), with_precision(backend::make_target(), true));
  const auto is_paired = [](const backend::Kernel& kernel) {
    return kernel.text().find("pair_dot") != std::string::npos;
  };

  CHECK(std::ranges::count_if(compiled.plan().kernels, is_paired) == 3);
  for (const backend::Kernel& kernel : compiled.plan().kernels)
    CHECK(backend::parse_kernel(kernel.text()).text() == kernel.text());
  require_agreement(product(true), compiled, 2, -1, 1e-5);
}

TEST_CASE("a processor with AVX-512 BF16 gets its dot products, forward and backward") {
  backend::Target target = backend::make_target("x86-64-linux-avx512_zen4");
  target.precision = backend::Precision::BF16;
  target.fusion_groups = false;
  const TemporaryFolder folder;
  int products = 0;
  for (const backend::Kernel& kernel : backend::make_plan(dense_model().program(), target, {"train"}).kernels) {
    if (kernel.type() != "contraction") continue;
    lower(kernel, default_schedule(kernel, target), target)->write_assembly(folder.path() / "kernel.s");
    CAPTURE(kernel.text());
    CHECK(read_file(folder.path() / "kernel.s").find("vdpbf16ps") != std::string::npos);
    ++products;
  }
  CHECK(products >= 7);
}
