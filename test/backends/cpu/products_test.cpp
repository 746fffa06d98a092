// Products that are blocked for the caches, with both factors packed.

#include <catch2/catch.hpp>

#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;

TEST_CASE("blocked products with ragged tiles and chunks match the interpreter, however their factors lie") {
  const bool packs_everything = GENERATE(false, true);
  const std::int64_t rows = GENERATE(29, 31); // their last tiles take pieces of 1, and of 2 and 1
  Step step("products");
  const Tensor x = step.input("x", {rows, 70});
  step.minimize(mean(square(tanh(nn::linear(step, "second", tanh(nn::linear(step, "first", x, 53)), 48)))),
                Sgd{.learning_rate = 0.5});
  backend::Target target = backend::make_target();
  target.l1_bytes = 1 << 10;
  target.l2_bytes = 2 << 10;
  std::set<std::string> taken;
  const Compiled::Scheduler scheduler = [&](const backend::Kernel& kernel, const backend::Target& own) {
    return make_schedule(kernel, own, [&](const backend::Choice& choice) {
      const bool is_forced = packs_everything && (choice.name.starts_with("pack") || choice.name.starts_with("fetch"));
      const std::int64_t value = is_forced && choice.is_legal(1) ? 1 : choice.preferred;
      if (value > 0) taken.insert(choice.name);
      return value;
    });
  };
  Compiled compiled(step, target, scheduler, {.entries = {"train"}});
  for (const char* decision : {"chunk", "pack", "pack_rows", "fetch_panel"})
    CHECK((!packs_everything || taken.contains(decision)));
  require_agreement(step, compiled);
}
