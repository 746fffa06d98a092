#pragma once

#include "autotuner/search/tuner.h"
#include "halograd/dsl.h"
#include "test/support/schedules.h"
#include "test/support/user.h"

namespace halograd::test {

using namespace backend;
using namespace tuning;

inline Step predicting(const Shape& shape, const std::function<Tensor(const Tensor&)>& f) {
  Step step("lone");
  step.output("y", f(step.fixed_input("x", shape)));
  return step;
}

/// A contraction, since those have many schedules.
inline Step product(std::int64_t side = 37) {
  return predicting({side, side}, [](const Tensor& x) { return matmul(x, x); });
}

/// A step of one kernel, with what the tuner needs around it.
struct Problem {
  explicit Problem(const Step& step) : program(step.program()), plan(make_plan(program, target)) {
    REQUIRE(plan.kernels.size() == 1);
  }

  const Kernel& kernel() const { return plan.kernels.front(); }
  Database open(Database::Mode mode = Database::Mode::Write) const { return {"halograd.db", target, mode}; }

  Schedule unusual_schedule() const {
    Schedule schedule = make_schedule(kernel(), target, [](const Choice& choice) { return choice.values.front(); });
    REQUIRE(schedule != default_schedule(kernel(), target));
    return schedule;
  }

  TuneReport tune(const TuneOptions& options) const {
    Database database = open();
    const RandomBatch batch(program.entry(ir::predict_entry), 1);
    const Executable defaults(plan, target, default_schedules(plan, target));
    runtime::Instance start(defaults.program(), {.threads = target.threads});
    StepTimer timer(start, entry, target.threads, {batch});
    return tuning::tune(defaults, entry, target, timer, database, options);
  }

  Target target = make_target("host", 1);
  ir::Program program;
  Plan plan;
  int entry = plan.entry_number(ir::predict_entry);
};

} // namespace halograd::test
