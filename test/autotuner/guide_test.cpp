// The cost model that ships, as the search's guide, here and for other machines.

#include "autotuner/search/guide.h"

#include "autotuner/store/structure.h"
#include "halograd/step_file.h"
#include "test/autotuner/problem.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using nlohmann::json;

namespace {

constexpr const char* shipped = HALOGRAD_BINARY_DIR "/share/halograd/cost.model";

} // namespace

TEST_CASE("the guide writes legal schedules that take fewer cycles than random ones") {
  const Problem problem(product(96));
  cost::CostModel model = cost::CostModel::load(shipped);
  Guide guide(model, {problem.target, describe_hardware(problem.target)}, 1);
  std::mt19937_64 random(1);
  const backend::ScheduleSpace space(problem.kernel(), problem.target);
  const auto cycles = [&](const Schedule& schedule) { return estimate_of(space, schedule); };
  std::set<std::string> distinct;
  double advantage = 0;
  for (const Schedule& schedule : guide.write(problem.kernel(), 40)) {
    CHECK(restore_schedule(problem.kernel(), problem.target, schedule) == schedule);
    distinct.insert(to_string(schedule));
    advantage += std::log(cycles(space.random(random, 1)) / cycles(schedule));
  }
  CHECK(distinct.size() > 10);
  CHECK(advantage / 40 > 0.3);
}

TEST_CASE("the guide proposes new schedules, near one that was measured to be fast") {
  const Problem problem(product(96));
  cost::CostModel model = cost::CostModel::load(shipped);
  const ScheduleSpace space(problem.kernel(), problem.target);
  const Schedule usual = space.closest({});
  const Schedule unusual = space.closest({{"unroll", 1}, {"chunk_axis", 2}, {"tile1", 1}});
  const auto distance_after = [&](double seconds) {
    Guide guide(model, {problem.target, describe_hardware(problem.target)}, 1);
    Evolution evolution(problem.kernel(), problem.target, 1);
    evolution.add({usual, 1e-4});
    evolution.add({unusual, seconds});
    const std::vector<Schedule> proposals = guide.propose(problem.kernel(), evolution, usual, 5);
    CHECK(proposals.size() == 5);
    CHECK(std::ranges::count(proposals, usual) + std::ranges::count(proposals, unusual) == 0);
    int total = 0;
    for (const Schedule& schedule : proposals) total += distance(schedule, unusual);
    return total;
  };
  CHECK(distance_after(5e-5) < distance_after(3e-4));
}

TEST_CASE("no other thread is woken, unmeasured, for a kernel that is quicker than waking one may be") {
  cost::CostModel model = cost::CostModel::load(shipped);
  const Target target = make_target("host", 2);
  const Plan plan = make_plan(load_step(HALOGRAD_SOURCE_DIR "/test/data/formats/step-1/tiny.step").program(), target);
  Guide guide(model, {target, describe_hardware(target)}, 1);
  for (const Kernel& kernel : plan.kernels)
    CHECK(std::ranges::count(guide.choose(kernel, {}).schedule, Decision{"parallel", 1}) == 0);
  // The charge is on the upper quartile, whatever the model thinks of the schedule.
  const Plan small = make_plan(product(37).program(), target);
  const Schedule woken = ScheduleSpace(small.kernels[0], target).closest({{"parallel", 1}});
  if (target.threads > 1) CHECK(guide.predict(small.kernels[0], woken).upper_quartile() > 4e-6);
}

TEST_CASE("a choice without measurements beats the default by its upper quartile, and is never one that failed") {
  cost::CostModel model = cost::CostModel::load(shipped);
  int replaced = 0;
  for (const std::int64_t side : {37, 96, 200, 333}) {
    const Problem problem(product(side));
    Guide guide(model, {problem.target, describe_hardware(problem.target)}, 1);
    const Guide::Prediction usual = guide.predict(problem.kernel(), default_schedule(problem.kernel(), problem.target));
    const Guide::Prediction chosen = guide.choose(problem.kernel(), {});
    CHECK(chosen.upper_quartile() <= usual.seconds);
    if (chosen.schedule == usual.schedule) continue;
    ++replaced;
    CHECK(chosen.spread > 0);
    CHECK(guide.choose(problem.kernel(), {{.schedule = chosen.schedule, .failure = "wrong"}}).schedule !=
          chosen.schedule);
  }
  CHECK(replaced > 0);
}

TEST_CASE("a user's own operator has tokens for its accesses and operations") {
  const Problem problem(predicting({24, 40}, [](const Tensor& x) {
    return compute({40}, [&](const Index& j) { return max(24, [&](const Index& i) { return erf(x(i, j)); }); });
  }));
  std::string text;
  for (const cost::Fields& token : structure_of(problem.kernel())) text += "[" + cost::to_string(token) + "]";
  CHECK_THAT(
      text,
      Contains(
          "[access.role=inner access.type=f32 access.bytes=3840 access.count=1 access.stride0=1 access.stride1=40]") &&
          Contains("[access.role=store ") && Contains("[op.name=erf op.type=f32 ") && Contains("[op.name=max "));
}

TEST_CASE_METHOD(User, "tune is guided unless it is told otherwise, and says who proposed what") {
  const Problem problem(product());
  save_step(product(), "lone.step");
  const auto sources = [&](const Words& flags) {
    std::filesystem::remove("halograd.db");
    result(Words{"tune", "lone.step", "--threads", "1", "--trials", "12"} + flags);
    std::set<std::string> found;
    for (const Measurement& one : problem.open().measurements(problem.kernel())) found.insert(one.source);
    return found;
  };
  CHECK(sources({"--guide", "none"}) == std::set<std::string>{"default", "search"});
  CHECK(sources({}).contains("model"));

  const json kernel = result({"explain", "lone.step", "--threads", "1"})["kernels"][0];
  CHECK_THAT(kernel["sentence"], Contains("threads=1") && Contains("gflops=") && Contains("[type=matmul]") &&
                                     Contains("axis0.extent=37") && Contains("[vector="));
  CHECK(kernel["predicted_us"] > 0);
  CHECK(kernel["time_us"] > 0);
  CHECK_THAT(run({"explain", "lone.step", "--threads", "1"}).out,
             Contains("predicted") && !Contains("measured never") && Contains("alone would take") &&
                 Contains("default schedule") && !Contains("[vector="));
  CHECK_THAT(run({"explain", "lone.step", "--tokens"}).out, Contains("[vector=") && Contains("access.role=factor"));
  CHECK_THAT(failure({"explain", "lone.step", "--kernel", "5"}), Contains("has no kernel 5"));
  CHECK_THAT(failure({"tune", "lone.step", "--model", "lone.step"}),
             Contains("cannot load a cost model from lone.step"));
}

TEST_CASE_METHOD(User, "no trials measure nothing, give right results, and replace no measured choice") {
  const std::string step = step_file("cnn_small");
  CHECK(result({"tune", step, "--trials", "0"})["measured"] == 0);
  CHECK_THAT(failure({"model", "export", "-o", "records"}), Contains("holds no records"));
  CHECK(result({"compile", step, "-o", "."})["predicted"] > 10);
  CHECK(result({"check", step})["compared"] > 10);

  const Problem problem(product());
  save_step(product(), "lone.step");
  problem.open().choose(problem.kernel(), problem.unusual_schedule(), 1e-6);
  result({"tune", "lone.step", "--threads", "1", "--trials", "0"});
  CHECK(problem.open().schedules(problem.plan).front() == problem.unusual_schedule());
}

TEST_CASE_METHOD(User, "tune takes only the kernels that it is told to, and bench can judge by those") {
  const std::string step = step_file("tiny_small");
  const std::string number = result({"explain", step})["prediction"]["kernel"].dump();
  CHECK(result({"tune", step, "--trials", "0", "--kernel", number, "--db", "predicted.db"})["predicted"] == true);
  CHECK(result({"compile", step, "-o", ".", "--db", "predicted.db"})["predicted"] == 1);
  const json tuned = result({"tune", step, "--trials", "2", "--kernel", number});
  CHECK(tuned["measured"] <= 2);
  CHECK(tuned["plans_tried"] == 0);
  CHECK(result({"compile", step, "-o", "."})["tuned"] == 1);
  CHECK_THAT(failure({"tune", step, "--kernel", "999"}), Contains("has no kernel 999"));
  CHECK(result({"bench", step, "--db", "none.db", "--against", "none.db", "--changed-only", "--time",
                "10ms"})["ratio"] == 1);
}

TEST_CASE_METHOD(User, "a hardware file schedules for another machine, under which no timing is filed") {
  save_step(product(200), "lone.step");
  json file = result({"hardware", "--threads", "1", "-o", "here.json"});
  for (const char* name : {"lanes", "registers", "threads", "l1_kib", "l2_kib", "gflops", "memory_gbps"})
    CHECK(file["hardware"].at(name) > 0);
  CHECK(result({"tune", "lone.step", "--hardware", "here.json", "--trials", "2"})["measured"] == 2);
  CHECK(result({"explain", "lone.step", "--threads", "1"})["kernels"][0]["tuned"] == true);

  const Words there = {"lone.step", "--hardware", "there.json"};
  for (const auto& [name, value] : std::map<std::string, json>{{"threads", 96}, {"name", "X1"}, {"l2_kib", 77}}) {
    json other = file;
    other["hardware"][name] = value;
    write_file("there.json", other.dump());
    CHECK_THAT(failure(Words{"tune"} + there), Contains("there.json describes another machine"));
    CHECK_THAT(failure(Words{"bench"} + there), Contains("there.json describes another machine"));
    CHECK(result(Words{"tune", "--trials", "0"} + there)["predicted"] == true);
    const json kernel = result(Words{"explain"} + there)["kernels"][0];
    CHECK(kernel["tuned"] == false);
    CHECK_THAT(kernel["sentence"], Contains(name + "=" + (value.is_string() ? "[UNKNOWN]" : value.dump())));
    CHECK(result(Words{"compile", "-o", "."} + there)["predicted"] == 1);
  }
  CHECK(result({"model", "export", "-o", "records"})["records"] == 2);

  const auto refusal = [&](const json::json_pointer& key, const json& value) {
    json other = file;
    other[key] = value;
    write_file("there.json", other.dump());
    return failure(Words{"explain"} + there);
  };
  CHECK_THAT(refusal("/version"_json_pointer, 2), Contains("there.json") && Contains("version 2"));
  CHECK_THAT(refusal("/hardware/lanes"_json_pointer, 3), Contains("it says lanes=3"));
  CHECK_THAT(refusal("/hardware/threads"_json_pointer, "many"), Contains("\"threads\" must be"));
  CHECK_THAT(refusal("/target"_json_pointer, "abacus"), Contains("unknown target 'abacus'"));
  CHECK_THAT(result({"explain", "lone.step", "--hardware", "here.json", "--threads", "5"})["kernels"][0]["sentence"],
             Contains("threads=5"));
}
