// Warp tiles, on the stand-in's mma.sync.

#include <catch2/catch.hpp>

#include "support/half.h"
#include "test/backends/gpu/steps.h"
#include "test/support/attention.h"

using namespace halograd;
using namespace halograd::testing;
using backend::Precision;

namespace {

backend::Target with_tensor_cores(Precision precision) {
  backend::Target target = backend::make_target("cuda");
  target.precision = precision;
  return target;
}

double rounded(double value, Precision precision) {
  if (precision == Precision::BF16) return widened(as_brain_float(static_cast<float>(value)));
  const double unit = std::exp2(std::ilogb(value) - 10);
  return std::round(value / unit) * unit;
}

bool all_use(const Compiled& compiled, const char* type, Precision precision) {
  const std::vector<backend::Kernel>& kernels = compiled.plan().kernels;
  return std::ranges::count(kernels, type, &backend::Kernel::type) > 0 &&
         std::ranges::all_of(kernels, [&](const backend::Kernel& kernel) {
           return kernel.type() != type || kernel.precision == precision;
         });
}

/// The factors lie in memory in each of the four ways, and the second has a formula in two of the products.
Step products(int rows, int inner, int columns) {
  Step step("products");
  const Tensor a = step.input("a", {rows, inner});
  const Tensor b = step.fixed_input("b", {inner, columns});
  const Tensor c = step.input("c", {rows, columns});
  step.output("ab", matmul(a, b) + c);
  step.output("cb", matmul(c, transpose(b)));
  step.output("ac", matmul(transpose(a), c));
  const Tensor narrow = step.fixed_input("narrow", {columns, inner}, bf16);
  step.output("an", compute({a.dim(0), columns}, [&](Index i, Index j) {
                return sum(inner, [&](Index k) { return a(i, k) * cast(narrow(j, k), f32); });
              }));
  step.output("guarded", compute({a.dim(0), columns}, [&](Index i, Index j) {
                return sum(inner, [&](Index k) { return select(k % 3 != 0, a(i, k) * -b(k, j), 0); });
              }));
  return step;
}

} // namespace

TEST_CASE("warp tiles give exactly the product of the rounded factors", "[tensor-cores]") {
  const Precision precision = GENERATE(Precision::BF16, Precision::TF32);
  const auto [rows, inner, columns, wanted] = GENERATE(table<int, int, int, std::string>(
      {{40, 136, 44, "row_tile=4 column_tile=4 column_threads=8 row_threads=16 split=2 chunk=16 overlap=2"},
       {37, 50, 19, "row_tile=2 column_tile=2 column_threads=4 row_threads=8 split=1 chunk=32 overlap=3"},
       {72, 72, 68, "row_tile=8 column_tile=8 column_threads=16 row_threads=16 split=1 chunk=32 overlap=1"}}));
  CAPTURE(name_of(precision), rows, wanted);
  const Step step = products(rows, inner, columns);
  Compiled compiled(step, with_tensor_cores(precision), preferring(wanted));
  REQUIRE(all_use(compiled, "contraction", precision));
  for (const int examples : {rows, rows - 3}) {
    const Arrays inputs = random_inputs(step.program().entry("predict"), 1, examples);
    Arrays narrowed = inputs;
    for (const char* name : {"a", "b", "c"}) {
      for (ir::Scalar& element : narrowed.at(name).elements) element.real = rounded(element.real, precision);
    }
    const Arrays got = compiled.run("predict", inputs);
    Arrays expected = Interpreter(step.program()).run("predict", narrowed);
    // The epilogue's operand is not rounded.
    for (std::size_t i = 0; i < expected.at("ab").elements.size(); ++i)
      expected.at("ab").elements[i].real += inputs.at("c").elements[i].real - narrowed.at("c").elements[i].real;
    for (const auto& [name, value] : expected) {
      CAPTURE(name, examples);
      require_close(got.at(name).values(), value.values(), 2e-6);
    }
  }
}

TEST_CASE("convolutions and attention train on tensor cores", "[tensor-cores]") {
  Step image("image");
  const Tensor x = image.input("x", {2, 16, 6, 6}) * image.parameter("gain", {16, 1, 1}, init::uniform(1, 2));
  image.minimize(mean(square(nn::conv2d(image, "conv", x, 16, 3, {.padding = 1}))), Sgd{0.5});
  Step text("text");
  const Tensor words = text.input("x", {1, 2, 40, 16});
  const auto factor = [&](const char* name) { return words * text.parameter(name, {2, 1, 16}, init::uniform(-1, 1)); };
  const Tensor y = attention(factor("q"), factor("k"), factor("v"), {.causal = true});
  text.output("y", y);
  text.minimize(mean(square(y - words)), Sgd{0.5});

  const auto [is_image, columns] = GENERATE(table<bool, int>({{true, 0}, {false, 0}, {false, 20}}));
  const auto [precision, tolerance] =
      GENERATE(table<Precision, double>({{Precision::BF16, 2e-2}, {Precision::TF32, 2e-3}}));
  CAPTURE(is_image, columns, name_of(precision));
  const Step& step = is_image ? image : text;
  Compiled compiled(step, with_tensor_cores(precision), drawing(GENERATE(0, 1)),
                    {.entries = {"train"}, .plan = grouping(16, columns)});
  REQUIRE(all_use(compiled, "contraction", precision));
  require_agreement(step, compiled, 2, -1, tolerance);
}

TEST_CASE("a NaN that no gradient reaches stays out of a product on tensor cores", "[tensor-cores]") {
  Step step("masked");
  const Tensor x = step.fixed_input("x", {32, 16});
  const Tensor w = step.fixed_input("w", {16, 16});
  step.output("dw",
              grad(select(unsqueeze(arange(32), 1) != 5, matmul(x, w), 0.0) * step.fixed_input("g", {32, 16}), w));
  Arrays inputs = random_inputs(step.program().entry("predict"), 1);
  inputs.at("x").elements[5 * 16 + 3].real = NAN;
  Compiled compiled(step, 0, with_tensor_cores(Precision::TF32));
  REQUIRE(all_use(compiled, "contraction", Precision::TF32));
  const std::vector<double> expected = Interpreter(step.program()).run("predict", inputs).at("dw").values();
  REQUIRE(std::ranges::none_of(expected, [](double value) { return std::isnan(value); }));
  require_close(compiled.run("predict", inputs).at("dw").values(), expected, 2e-3);
}

TEST_CASE("a warp tile may take more than 48 KiB of shared memory", "[tensor-cores]") {
  const Step step = product(128, 128, 128);
  Compiled compiled(step, with_tensor_cores(Precision::TF32),
                    preferring("row_tile=8 column_tile=8 column_threads=16 row_threads=16 split=1 chunk=32 overlap=2"));
  const halograd_entry& entry = compiled.instance().program().entries[1];
  CHECK(
      std::ranges::max(std::span(entry.actions, entry.action_count), {}, &halograd_action::shared_bytes).shared_bytes >
      100 << 10);
  require_agreement(step, compiled, 1, -1, 5e-3);
}

TEST_CASE("the last block of a split reduction adds up the parts, call after call", "[tensor-cores]") {
  Step step("total");
  step.output("y", sum(step.fixed_input("x", {4096, 8}), 0));
  Compiled compiled(step, backend::make_target("cuda"),
                    preferring("staged=0 along=0 lanes=4 reducers=32 threads=2 split=8"));
  const halograd_entry& entry = compiled.instance().program().entries[1];
  REQUIRE(entry.action_count == 1);
  CHECK(entry.actions[0].tasks == 8);
  require_agreement(step, compiled, 3);
}
