// Scatters whose rows the threads divide among them.

#include <catch2/catch.hpp>

#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;

TEST_CASE("a scatter gives the interpreter's sums, in the same bits, however many owners divide its rows") {
  const std::int64_t width = GENERATE(19, 150); // one tile with a short vector, and two tiles
  constexpr std::int64_t rows = 300;
  Step step("scatter");
  const Tensor ids = step.input("ids", {1100}, i32); // more than are listed at once
  step.output("sums", index_add(zeros({rows, width}), 0, ids, step.input("messages", {1100, width})));
  const Arrays inputs = random_inputs(step.program().entry("predict"), 0, GENERATE(0, 1025, 1), -1, 1, rows);

  const auto sums_with = [&](std::int64_t owners) {
    bool is_asked = false;
    const Compiled::Scheduler scheduler = [&](const backend::Kernel& kernel, const backend::Target& target) {
      return make_schedule(kernel, target, [&](const backend::Choice& choice) {
        is_asked |= choice.name == "owners";
        return choice.name == "owners" ? owners : choice.preferred;
      });
    };
    Compiled compiled(step, backend::make_target(), scheduler, {.entries = {"predict"}});
    REQUIRE(is_asked);
    return compiled.run("predict", inputs).at("sums").values();
  };
  const std::vector<double> alone = sums_with(1);
  require_close(alone, Interpreter(step.program()).run("predict", inputs).at("sums").values());
  CHECK(sums_with(4) == alone);
}

TEST_CASE("owners share a scatter of bags whose length is a named axis") {
  Step step("bags");
  const Tensor ids = step.input("ids", {5, step.axis("time", 70)}, i32);
  const Tensor table = step.parameter("table", {3, 700}, init::uniform(-1, 1));
  step.minimize(mean(square(sum(embedding(ids, table), 1))), Sgd{.learning_rate = 0.01});
  bool is_asked = false;
  const Compiled::Scheduler scheduler = [&](const backend::Kernel& kernel, const backend::Target& target) {
    return make_schedule(kernel, target, [&](const backend::Choice& choice) {
      is_asked |= choice.name == "owners";
      return choice.name == "owners" ? 2 : choice.preferred;
    });
  };
  Compiled compiled(step, backend::make_target(), scheduler, {.entries = {"train"}});
  REQUIRE(is_asked);
  require_agreement(step, compiled);
}
