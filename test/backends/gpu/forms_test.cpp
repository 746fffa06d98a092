// Each form of GPU kernel, at sizes that reach all of its parts. They run on `usual_target()`.

#include <catch2/catch.hpp>

#include "apps/workloads/workloads.h"
#include "test/backends/gpu/steps.h"

using namespace halograd;
using namespace halograd::testing;

TEST_CASE("each form of GPU kernel matches the interpreter", "[forms]") {
  for (const FormCase& form : form_cases()) {
    DYNAMIC_SECTION(form.step.name() << ": " << form.wanted) { require_agreement(form, usual_target()); }
  }
}

TEST_CASE("the small workloads match the interpreter on a GPU", "[workloads]") {
  const std::string name = GENERATE("tiny", "mlp", "cnn", "resnet", "gpt", "two_tower", "shortlist");
  const std::uint64_t schedules = GENERATE(0, 1);
  CAPTURE(name, schedules);
  require_training_agreement(workloads::by_name(name + "_small"), schedules, usual_target());
}

TEST_CASE("the highest key is not taken for a position that has none", "[forms]") {
  Step step("highest");
  const Unique found = unique(step.input("x", {4}, i32));
  step.output("values", found.values);
  step.output("counts", found.counts);
  Arrays out = Compiled(step).run("predict", {{"x", Array::of(i32, {INT32_MAX, INT32_MIN, INT32_MAX})}});
  CHECK(out["values"].values() == std::vector<double>{INT32_MIN, INT32_MAX, 0, 0});
  CHECK(out["counts"].values() == std::vector<double>{1, 2, 0, 0});
}

TEST_CASE("a point that a guard leaves out stays out of a staged product, even if it is NaN", "[forms]") {
  Step step("guarded");
  const Tensor a = step.fixed_input("a", {8, 6});
  const Tensor b = step.fixed_input("b", {6, 8});
  step.output("y", compute({8, 8}, [&](Index i, Index j) {
                return sum(6, [&](Index k) { return select(k % 2 == 0, a(i, k) * b(k, j), 0); });
              }));
  std::vector<double> rows(48, 1);
  std::fill_n(&rows[8], 8, NAN);
  Compiled compiled(step, usual_target(), preferring("staged=1"));
  CHECK(compiled.run("predict", {{"a", Array::of(f32, std::vector<double>(48, 2))}, {"b", Array::of(f32, rows)}})
            .at("y")
            .values() == std::vector<double>(64, 6));
}
