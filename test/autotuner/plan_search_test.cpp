// The plan's decisions: searched, stored, explained and committed.

#include "autotuner/measure/candidates.h"
#include "autotuner/search/unmeasured.h"
#include "autotuner/store/record_files.h"
#include "costmodel/training/training.h"
#include "halograd/step_file.h"
#include "test/autotuner/problem.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

namespace {

/// Causal attention on `length` tokens, with `after` behind it.
Step attending(std::int64_t length, const std::function<Tensor(Step&, const Tensor&)>& after) {
  Step step("attending");
  const Tensor x = step.fixed_input("x", {2, length, 4});
  const Tensor y = attention(x * 0.5, x + 1.0, x - 1.0, {.causal = true});
  step.output("y", after(step, y));
  return step;
}

Step attending(std::int64_t length) {
  return attending(length, [](Step&, const Tensor& y) { return y * 2.0; });
}

PlanDecision rows_of(const Plan& plan) {
  const auto found =
      std::ranges::find_if(plan.decisions, [](const PlanDecision& d) { return d.choice.name == "rows"; });
  REQUIRE(found != plan.decisions.end());
  return *found;
}

std::int64_t rows_in(const nlohmann::json& explained) {
  for (const nlohmann::json& decision : explained["plan"]) {
    if (decision["decision"] == "rows") return decision["value"];
  }
  return -1;
}

/// As if a search had found that blocks of five rows win.
void keep_five_rows(const Step& step, const Target& target) {
  Database database("halograd.db", target, Database::Mode::Write);
  database.describe_machine(describe_hardware(target));
  database.record(PlanTrial{rows_of(make_plan(step.program(), target)).subject, {"rows", 5}, 0, 1e-3, 2e-3}, true);
}

} // namespace

TEST_CASE_METHOD(User, "the search tries each change of a plan once, and leaves the plan that the database gives") {
  const Target target = make_target("host", 1);
  const ir::Program program = attending(384).program();
  const MakePlan make = [&](const PlanChooser& choose) { return make_plan(program, target, {}, choose); };
  Plan plan = make({});
  const int entry = plan.entry_number(ir::predict_entry);
  const Executable defaults(plan, target, default_schedules(plan, target));
  runtime::Instance start(defaults.program(), {.threads = 1});
  const RandomBatch batch(program.entry(ir::predict_entry), 1);
  StepTimer timer(start, entry, 1, {batch});
  Database database("halograd.db", target, Database::Mode::Write);

  // At this price of memory, which is a reward, the change that stores the scores whole wins whatever it takes.
  CHECK(search_plan(plan, make, entry, target, timer, database, {.trials = 1, .price_of_memory = -1e3}).kept == 1);
  CHECK(rows_of(plan).value == 0);
  CHECK(rows_of(make(replay_plan(database.plan_schedules()))).value == 0);
  CHECK(search_plan(plan, make, entry, target, timer, database, {.trials = 1}).tried == 0);
  CHECK(search_plan(plan, make, entry, target, timer, database, {.deadline = 0}).tried == 0);

  const PlanSearchReport again =
      search_plan(plan, make, entry, target, timer, database, {.trials = 2, .least_gain = 1e3});
  CHECK(again.tried == 1);
  CHECK(again.kept == 0);
  const std::vector<PlanTrial> trials = database.plan_trials();
  REQUIRE(trials.size() == 2);
  CHECK(trials[1].decision != trials[0].decision);
  CHECK(trials[1].seconds > 0);
}

TEST_CASE_METHOD(User, "the model learns a plan's decision from its trials, and writes it for another step") {
  const Target target = make_target("host", 1);
  const auto plan_of = [&](std::int64_t length, const PlanChooser& choose = {}) {
    return make_plan(attending(length).program(), target, {}, choose);
  };
  const Choice choice = rows_of(plan_of(384)).choice;
  const std::int64_t winner =
      *std::ranges::find_if(choice.values, [&](auto value) { return value > 0 && value != choice.preferred; });
  Database taught("taught.db", target, Database::Mode::Write);
  taught.describe_machine(describe_hardware(target));
  for (const std::int64_t length : {376, 392, 400}) {
    for (const std::int64_t value : choice.values) {
      const PlanTrial trial{rows_of(plan_of(length)).subject,
                            {"rows", value},
                            choice.preferred,
                            value == winner ? 0.5 : 2,
                            1,
                            false,
                            choice.preferred};
      if (value != choice.preferred) taught.record(trial, false);
    }
  }
  result({"model", "export", "--db", "taught.db", "-o", "plans.jsonl"});
  cost::CostModel model(1, 1);
  cost::train(model, load_records({"plans.jsonl"}, cost::Timings::Required), {.steps = 200});

  Guide guide(model, {target, describe_hardware(target)}, 1);
  const MakePlan make = [&](const PlanChooser& choose) { return plan_of(384, choose); };
  const auto rows_after = [&](Database database, const PlanSearchOptions& options = {}) {
    Plan plan = make({});
    choose_plan_unmeasured(plan, make, plan.entry_number(ir::predict_entry), guide, database, options);
    CHECK(rows_of(make(replay_plan(database.plan_schedules()))).value == rows_of(plan).value);
    return rows_of(plan).value;
  };
  const auto open = [&](const char* path) { return Database(path, target, Database::Mode::Write); };
  CHECK(rows_after(open("fresh.db")) == winner);
  CHECK(rows_after(open("dear.db"), {.least_gain = 0.99}) == choice.preferred);

  // What was measured stands: a trial of the decision, and a schedule of the plan's.
  open("timed.db").record(PlanTrial{rows_of(make({})).subject, {"rows", winner}, choice.preferred, 2, 1}, false);
  CHECK(rows_after(open("timed.db")) == choice.preferred);
  const Kernel kernel = make({}).kernels.back();
  open("tuned.db").choose(kernel, default_schedule(kernel, target), 1);
  CHECK(rows_after(open("tuned.db")) == choice.preferred);
}

TEST_CASE_METHOD(User, "candidates are not compared on the columns that a block skips, though its rows are padded") {
  const Target target = make_target("host", 1);
  const ir::Program program = attending(512).program();
  const Plan plan = make_plan(program, target);
  const int entry = plan.entry_number(ir::predict_entry);
  const Executable defaults(plan, target, default_schedules(plan, target));
  runtime::Instance start(defaults.program(), {.threads = 1});
  const RandomBatch batch(program.entry(ir::predict_entry), 1);
  StepTimer timer(start, entry, 1, {batch});
  const auto scores = std::ranges::find_if(plan.kernels, [](const Kernel& kernel) {
    return kernel.type() == "contraction" && kernel.spatial == 2 && kernel.axes[1].count >= 0;
  });
  REQUIRE(scores != plan.kernels.end());
  const auto number = static_cast<int>(scores - plan.kernels.begin());
  const Kernel::Access& stored = scores->accesses[scores->stores[0].access];
  REQUIRE(stored.strides[0] > 512);

  const protocol::Case test = make_case(defaults, number, timer, defaults.kernels()[number].code, target, ".");
  REQUIRE(test.buffers[stored.buffer].dead.size() == 1);
  CHECK(test.buffers[stored.buffer].dead[0].extent == stored.strides[0]);
}

TEST_CASE_METHOD(User, "a plan's decisions go from the database to explain, to records and to a file of schedules") {
  const Step step = attending(24);
  save_step(step, "a.step");
  const Words flags = {"a.step", "--threads", "1"};
  CHECK(rows_in(result(Words{"explain"} + flags)) == 0);
  keep_five_rows(step, make_target("host", 1));
  CHECK(rows_in(result(Words{"explain"} + flags)) == 5);
  CHECK_THAT(run(Words{"explain"} + flags).out, Contains("rows=5, by default 0") && Contains(" blocks"));
  CHECK(result({"model", "export", "-o", "records.jsonl"})["records"] == 2);

  result(Words{"schedules", "-o", "a.schedules"} + flags);
  const std::string written = read_file("a.schedules");
  CHECK_THAT(written, Catch::StartsWith("halograd-schedules 2") && Contains("\nplan ") && Contains(" rows=5 "));
  std::filesystem::remove("halograd.db");
  CHECK(result({"compile", "a.step", "-o", "out", "--schedules", "a.schedules", "--strict"})["mismatches"] == 0);
  CHECK(rows_in(result({"explain", "a.step", "--schedules", "a.schedules"})) == 5);
  result(Words{"schedules", "-o", "a.schedules"} + flags);
  CHECK(read_file("a.schedules") == written);

  std::string edited = written;
  write_file("a.schedules", edited.replace(edited.find("rows=5"), 6, "rows=999"));
  CHECK_THAT(run({"explain", "a.step", "--schedules", "a.schedules"}).err, Contains("rows=999 does not apply"));
}

TEST_CASE_METHOD(User, "a decision that was stored for one step is right in others that hold the same subgraph") {
  const Target target = make_target("host", 1);
  keep_five_rows(attending(24), target);
  const PlanChooser stored = replay_plan(Database("halograd.db", target, Database::Mode::Read).plan_schedules());
  const Step neighbours =
      attending(24, [](Step& step, const Tensor& y) { return tanh(nn::linear(step, "out", y, 3)); });
  const Step trained = attending(24, [](Step& step, const Tensor& y) {
    const Tensor z = attention(nn::linear(step, "in", y, 4), y, y);
    step.minimize(sum(square(z)), Sgd{.learning_rate = 0.01});
    return z;
  });
  for (const Step* step : {&neighbours, &trained}) {
    testing::Compiled compiled(*step, target, testing::drawing(0), {.plan = stored});
    CHECK(rows_of(compiled.plan()).value == 5);
    testing::require_agreement(*step, compiled);
  }
}
