// What the cost model learns from besides halograd's measurements: simulated machines, and CLBlast's products.

#include <fmt/core.h>

#include "autotuner/corpus/simulation.h"
#include "autotuner/hardware/cores.h"
#include "autotuner/store/record_files.h"
#include "costmodel/evaluation/evaluation.h"
#include "test/autotuner/problem.h"
#include "test/costmodel/toy.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

TEST_CASE("simulated pools are seeded and marked, cover Arm, and leave out the shapes that are held out") {
  const std::vector<cost::Pool> pools = Simulation(1, {}).next(700);
  std::set<std::string> instruction_sets;
  for (const cost::Pool& pool : pools) {
    instruction_sets.insert(cost::word_in(pool.hardware, "isa"));
    REQUIRE(cost::as_test(pool).trials.empty());
    REQUIRE(std::ranges::all_of(seconds_of(pool), [](double seconds) { return seconds > 0 && seconds < 1e4; }));
  }
  CHECK(instruction_sets.contains("neon"));
  CHECK(instruction_sets.size() >= 3);
  CHECK(seconds_of(Simulation(1, {}).next(1).front()) == seconds_of(pools.front()));
  CHECK(std::ranges::count(Simulation(1, {pools.front().shape}).next(1), pools.front().shape, &cost::Pool::shape) == 0);
}

TEST_CASE("the pretrained model ranks simulated schedules that it has not seen") {
  cost::CostModel model = cost::CostModel::load(HALOGRAD_SOURCE_DIR "/costmodel/pretrained.model");
  const std::vector<cost::Pool> pools = Simulation(12345, {}).next(300);
  double tau = 0;
  for (const cost::Pool& pool : pools) tau += cost::kendall_tau(model.predict(pool), seconds_of(pool));
  CHECK(tau / static_cast<double>(pools.size()) > 0.45);
}

TEST_CASE_METHOD(User, "a model is pretrained and then trained, without the shapes in a list") {
  write_file("shapes.txt", "\xEF\xBB\xBF# the product\r\n matmul 1369  over 37\r\n\r\n");
  CHECK(result({"model", "pretrain", "--examples", "200", "--hold-out", "shapes.txt", "-o", "first.model"})["loss"] >
        0);
  save_step(product(), "lone.step");
  result({"tune", "lone.step", "--trials", "2", "--model", "first.model"});
  result({"model", "export", "-o", "own.jsonl"});
  write_file("toy.jsonl", records_text(toy_pool(8, 100)));
  const Words train = {"model", "train",        "--pretrained", "first.model", "--steps",   "3",
                       "-o",    "second.model", "--records",    "own.jsonl",   "toy.jsonl", "--hold-out"};
  CHECK(result(train + Words{"shapes.txt"})["held_out"] == 2);
  std::filesystem::copy("toy.jsonl", "same.jsonl");
  CHECK(result(train + Words{"same.jsonl"})["records"] == 2);
  for (const char* wrong : {"matmul 37x37 over 37\n", "matmal 1369 over 37\n", "plan 12ab\n"}) {
    write_file("shapes.txt", wrong);
    CHECK_THAT(failure(train + Words{"shapes.txt"}), Contains("shapes.txt: line 1 is not a shape"));
  }
}

TEST_CASE_METHOD(User, "the trials of a plan's decisions are held out with their step, or by their subjects") {
  const std::string step = HALOGRAD_SOURCE_DIR "/test/data/formats/step-1/tiny.step";
  const std::string subject = result({"explain", step})["plan"][0]["subject"];
  cost::Pool trial = toy_pool(8, 100);
  trial.task = {{"type", "plan"}, {"plan.preferred", 1.0}, {"subject", subject}};
  write_file("both.jsonl", records_text(trial) + records_text(toy_pool(8, 130)));
  write_file("shapes.txt", "plan " + subject);
  for (const std::string& file : {step, std::string("shapes.txt")}) {
    CHECK(result({"model", "train", "--records", "both.jsonl", "--steps", "1", "-o", "m", "--hold-out",
                  file})["held_out"] == trial.trials.size());
  }
}

TEST_CASE("a known core's tokens follow from the processor and the vectors") {
  const auto multiply_adds = [](const char* halide, const char* processor, const cost::Fields& given = {}) {
    return cost::number_in(with_core(given, filed_target(halide, 1, processor, {})), "core.multiply_adds");
  };
  CHECK(multiply_adds("x86-64-linux-avx2", "AMD EPYC/17/25") == 2);
  CHECK(multiply_adds("x86-64-linux-avx512_zen4", "AMD EPYC/17/25 as described by 1234") == 1);
  CHECK(multiply_adds("arm-64-linux", "0xd05") == 1);
  CHECK(multiply_adds("arm-64-linux", "0xd05", {{"core.multiply_adds", 3.0}}) == 3);
  CHECK_FALSE(multiply_adds("arm-64-linux", "AMD EPYC/17/25").has_value());
  CHECK_FALSE(multiply_adds("x86-64-linux-avx2", "an abacus").has_value());
}

TEST_CASE_METHOD(User, "CLBlast's products are read as halograd's staged form") {
  const auto pool_with = [](const char* sizes) {
    write_file(
        "clblast.jsonl",
        fmt::format(R"({{"hardware":{{"compute_units":40}},"task":{{"extent0":512,"extent1":256}},"seconds":1,)"
                    R"("schedule":{{{},"MDIMC":16,"NDIMC":8,"MDIMA":16,"NDIMB":32,"VWM":2,"VWN":4,"SA":1,"SB":0}}}})",
                    sizes));
    return load_records({"clblast.jsonl"}, cost::Timings::Required).front();
  };
  const cost::Pool pool = pool_with(R"("MWG":64,"NWG":64)");
  const cost::Trial& trial = pool.trials.front();
  CHECK(cost::to_string(trial.schedule) ==
        "staged=1 row_tile=8 column_tile=4 column_threads=16 row_threads=8 chunk=32 lanes=2 unroll=2 NDIMB=32 SB=0");
  CHECK(pool.shape == "matmul 131072 over 512");
  CHECK(cost::number_in(trial.derived, "block.threads") == 128);
  CHECK(cost::number_in(trial.derived, "tasks.count") == 32);
  CHECK(pool_with(R"("MWG":48,"NWG":64)").trials.front().derived.empty());
}
