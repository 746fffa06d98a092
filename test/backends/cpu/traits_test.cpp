// What the cost model is told about kernels and schedules.

#include <set>

#include <catch2/catch.hpp>

#include "backends/cpu/traffic.h"
#include "test/support/compiled.h"
#include "test/support/operators.h"

using namespace halograd;
using namespace halograd::backend;
using namespace halograd::testing;

namespace {

std::multiset<std::string> kinds_in(const Shape& shape, const std::function<Tensor(Step&, const Tensor&)>& f) {
  Step step("kinds");
  step.minimize(sum(square(f(step, step.input("x", shape) + step.parameter("shift", {1}, init::ones())))), Sgd{});
  std::multiset<std::string> kinds;
  for (const Kernel& kernel : kernels_of(step)) kinds.insert(kernel_kind(kernel));
  return kinds;
}

Kernel product(std::int64_t side) {
  Step step("product");
  step.output("y", matmul(step.fixed_input("a", {side, side}), step.fixed_input("b", {side, side})));
  return kernels_of(step, ir::predict_entry).at(0);
}

} // namespace

TEST_CASE("a kernel read from its text has the same schedules, and all their traits are finite") {
  const Target target = make_target("x86-64-linux-avx2", 2);
  std::mt19937_64 random(1);
  for (const OperatorCase& row : operator_table()) {
    for (const Kernel& kernel : kernels_of(operator_step(row), ir::predict_entry)) {
      CAPTURE(row.name, kernel.text());
      const Kernel parsed = parse_kernel(kernel.text());
      const ScheduleSpace space(parsed, target);
      const Schedule schedule = random_schedule(kernel, target, random);
      REQUIRE(space.restore(schedule) == schedule);
      REQUIRE(space.closest({}) == default_schedule(kernel, target));
      for (const Traits& traits : {space.traits(schedule), kernel_traits(parsed)})
        REQUIRE(std::ranges::all_of(traits, [](const Trait& trait) { return std::isfinite(trait.value); }));
    }
  }
}

TEST_CASE("a damaged kernel text is refused, or is a kernel with schedules") {
  const std::string text = product(20).text();
  const Target target = make_target();
  int refused = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    for (const char* replacement : {"", "9", "0", "-1", "\n"}) {
      try {
        const Kernel kernel = parse_kernel(std::string(text).replace(i, 1, replacement));
        const ScheduleSpace space(kernel, target);
        REQUIRE_FALSE(space.traits(space.closest({})).empty());
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  CHECK(refused > 4 * std::ssize(text));
}

TEST_CASE("a layer's gradients are of the layer's own kind") {
  for (const int stride : {1, 2}) {
    for (const int padding : {0, 1}) {
      const auto kinds = kinds_in({4, 8, 11, 11}, [&](Step& step, const Tensor& x) {
        return nn::conv2d(step, "conv", x, 8, 3, {.stride = stride, .padding = padding});
      });
      CAPTURE(stride, padding);
      CHECK(kinds.count("convolution") >= 3);
      CHECK(kinds.count("matmul") + kinds.count("attention") == 0);
    }
  }
  CHECK(kinds_in({8, 20}, [](Step& step, const Tensor& x) { return nn::linear(step, "fc", x, 30); }).count("matmul") ==
        3);
  CHECK(kinds_in({2, 3, 9, 16}, [](Step&, const Tensor& x) { return attention(x, 2 * x, x * x); }).count("attention") ==
        6);
}

TEST_CASE("traffic is the data's size if it fits the cache, and grows if it does not") {
  const Kernel kernel = product(256);
  cpu::Tiling tiling{
      .vector_axis = 1, .lanes = 8, .tile = {4, 2}, .panel = cpu::panel_factor(kernel, 1), .parts = {1, 1}};
  constexpr double lines = 256 * 256 * 4 / 64.0;
  CHECK(cpu::Traffic(kernel, tiling).misses({1e9}) == Approx(3 * lines));
  // Each of the 64 rows of tiles reads the whole of one factor.
  CHECK(cpu::Traffic(kernel, tiling).misses({64e3}) == Approx((64 + 2) * lines));
  tiling.panel_major = true;
  CHECK(cpu::Traffic(kernel, tiling).misses({64e3}) == Approx((16 + 2) * lines));
}
