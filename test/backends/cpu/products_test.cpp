// Products that are blocked for the caches, with both factors packed.

#include <catch2/catch.hpp>

#include "backends/cpu/space.h"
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

TEST_CASE("products that multiply by lane match the interpreter on any processor") {
  const int seed = GENERATE(range(0, 6));
  Step step("lanes");
  const Tensor image = relu(nn::conv2d(step, "conv", step.input("x", {7, 3, 5, 9}), 11, 3, {.padding = 1}));
  step.minimize(mean(square(nn::linear(step, "second", tanh(nn::linear(step, "first", flatten(image, 1), 23)), 14))),
                Sgd{.learning_rate = 0.5});
  backend::Target target = backend::make_target();
  std::tie(target.lanes, target.registers, target.multiplies_by_lane) = std::tuple(4, 32, true);
  std::set<std::pair<bool, bool>> forms;
  const Compiled::Scheduler scheduler = [&](const backend::Kernel& kernel, const backend::Target& own) {
    const backend::Schedule schedule =
        seed > 1 ? drawing(seed)(kernel, own) : make_schedule(kernel, own, [&](const backend::Choice& choice) {
          return seed == 1 && choice.name == "pack_rows" && choice.is_legal(1) ? 1 : choice.preferred;
        });
    const backend::cpu::Tiling tiling = backend::cpu::Space(kernel, own).tiling_of(schedule);
    if (tiling.lane_axis >= 0) forms.emplace(tiling.lane_axis < kernel.spatial, tiling.pack_rows);
    return schedule;
  };
  Compiled compiled(step, target, scheduler, {.entries = {"train"}});
  for (const bool across_rows : {false, true}) CHECK((seed > 1 || forms.contains({across_rows, seed == 1})));
  require_agreement(step, compiled);
}
