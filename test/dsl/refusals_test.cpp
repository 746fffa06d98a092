// Programs that would be silently wrong are errors when they are built.

#include <catch2/catch.hpp>

#include "test/support/compiled.h"

using namespace halograd;
using Catch::Contains;

TEST_CASE("integer tensors are not divided with /") {
  Step step("division");
  const Tensor bytes = step.fixed_input("x", {2}, u8);
  CHECK_THROWS_WITH(bytes / 255, Contains("floor_divide") && Contains("cast"));
  CHECK_THROWS_WITH(7 / cast(bytes, i64), Contains("floor_divide"));
  step.output("real", bytes / 8.0);
  step.output("floor", floor_divide(-cast(bytes, i32), 8));
  step.output("indices", compute({4}, [&](Index i) { return bytes(i / 2); }));
  const Arrays got = Interpreter(step.program()).run("predict", {{"x", Array::of(u8, {4, 200})}});
  CHECK(got.at("real").values() == std::vector<double>{0.5, 25});
  CHECK(got.at("floor").values() == std::vector<double>{-1, -25});
  CHECK(got.at("indices").values() == std::vector<double>{4, 4, 200, 200});
}

TEST_CASE("there is no gradient for a computed tensor outside the graph") {
  Step step("outside");
  const Tensor x = step.input("x", {1, 2});
  CHECK_THROWS_WITH(grad(square(x), pick(x, 1, 0)), Contains("not computed from this tensor"));
  CHECK_FALSE(grad_if_used(square(x), {pick(x, 1, 0)})[0].defined());
  const Tensor inside = x * 2;
  CHECK_NOTHROW(grad(stop_gradient(inside), inside));
  CHECK_NOTHROW(grad(square(x), step.parameter("unused", {2}, init::zeros())));
}

TEST_CASE("a parameter that is listed for training is trained, or named") {
  Step step("listed");
  const Tensor x = step.input("x", {4, 3});
  const Tensor loss = mean(nn::linear(step, "head", nn::linear(step, "base", x, 2), 1));
  const Tensor unused = step.parameter("unused", {1}, init::zeros());
  step.freeze("base");
  const Tensor head = step.tensor("head.weight");
  SECTION("frozen") {
    CHECK_THROWS_WITH(step.minimize(loss, Sgd{}, {.parameters = std::vector{head, step.tensor("base.weight")}}),
                      Contains("'base.weight' is listed for training, but is frozen"));
  }
  SECTION("without a gradient, in a group") {
    CHECK_THROWS_WITH(step.minimize(loss, Sgd{}, {.groups = {{{unused}, Adam{}}}}),
                      Contains("'unused' is listed for training"));
  }
  SECTION("what is not frozen") {
    CHECK(step.trainable_parameters("base").empty());
    CHECK_NOTHROW(step.minimize(loss, Sgd{}, {.parameters = step.trainable_parameters("head")}));
  }
}
