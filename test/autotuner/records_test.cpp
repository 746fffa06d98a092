// Records on their way from the collector and users' databases to a trained model.

#include <set>
#include <sstream>

#include "autotuner/corpus/collector.h"
#include "autotuner/store/record_files.h"
#include "costmodel/evaluation/evaluation.h"
#include "costmodel/network/cost_model.h"
#include "test/autotuner/problem.h"
#include "test/costmodel/toy.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using nlohmann::json;

namespace {

std::vector<double> numbers_in(const std::string& text) {
  std::istringstream lines(text);
  return {std::istream_iterator<double>(lines), {}};
}

constexpr const char* shipped_model = HALOGRAD_SOURCE_DIR "/costmodel/cost.model";

std::vector<cost::Pool> held_out() {
  return load_records({HALOGRAD_SOURCE_DIR "/test/data/held-out.jsonl.gz"}, cost::Timings::Required);
}

double mean_tau(const std::string& cost_model, const std::vector<cost::Pool>& pools) {
  const std::vector<std::vector<double>> predicted = cost::CostModel::load(cost_model).predict(pools);
  double sum = 0;
  for (std::size_t i = 0; i < pools.size(); ++i) sum += cost::kendall_tau(predicted[i], seconds_of(pools[i]));
  return sum / static_cast<double>(pools.size());
}

} // namespace

TEST_CASE("the family is seeded, and has kernels of every kind") {
  const Target target = make_target();
  const auto texts = [&](std::uint64_t seed, std::uint64_t number) {
    std::map<std::string, std::string> kinds;
    for (const Kernel& kernel : make_plan(family_member(seed, number).program(), target, {"train"}).kernels)
      kinds[kernel.text()] = kernel_kind(kernel);
    return kinds;
  };
  CHECK(texts(0, 0) == texts(0, 0));
  CHECK(texts(0, 0) != texts(1, 0));
  std::set<std::string> kinds;
  for (std::uint64_t number = 0; number < 16; ++number) {
    for (const auto& [text, kind] : texts(0, number)) kinds.insert(kind);
  }
  for (const char* kind : {"matmul", "convolution", "attention", "reduction", "map", "scatter"})
    CHECK(kinds.contains(kind));
}

TEST_CASE("the large family has loops, fusion groups and narrow weights") {
  std::set<std::string> found;
  for (std::uint64_t number = 0; number < 22; ++number) {
    const Plan plan = make_plan(family_member(1, number, Family::Large).program(), make_target("host", 2), {"train"});
    if (!plan.narrow_parameters.empty()) found.insert("narrow");
    for (const Action& action : plan.entries[plan.entry_number("train")].actions) {
      if (action.is_in_loop && action.subject.empty()) found.insert("loop");
    }
    if (std::ranges::any_of(plan.kernels, &Kernel::serial)) found.insert("group");
  }
  CHECK(found.size() == 3);
}

TEST_CASE_METHOD(User, "collect goes on where it stopped, and its records move between databases") {
  const json first = result({"model", "collect", "--kernels", "1"});
  CHECK(first["measured"] > 0);
  const json second = result({"model", "collect", "--kernels", "2"});
  const int records = second["records"];
  CHECK(records == first["measured"].get<int>() + second["measured"].get<int>());
  CHECK(result({"model", "collect", "--kernels", "2"})["measured"] == 0);

  CHECK(result({"model", "export", "-o", "own.jsonl.gz"})["records"] == records);
  write_file("toy.jsonl", R"({"task":{"type":"blur"}, "schedule":{"x":1}, "seconds":2, "note":[1]})");
  const Words import = {"model", "import", "--db", "other.db", "own.jsonl.gz", "toy.jsonl"};
  write_file("bad.jsonl", "{");
  CHECK_THAT(failure(import + Words{"bad.jsonl"}), Contains("bad.jsonl: line 1"));
  CHECK(result(import)["added"] == records + 1);
  CHECK(result(import)["added"] == 0);
  result({"model", "export", "--db", "other.db", "-o", "sorted.jsonl"});
  std::string sorted;
  for_each_line(read_file("sorted.jsonl"), [&](std::string_view line, std::size_t) {
    if (!line.empty()) sorted += json::parse(line).dump() + "\n";
  });
  write_file("sorted.jsonl", sorted);
  CHECK(result({"model", "import", "--db", "other.db", "sorted.jsonl"})["known"] == records + 1);
  CHECK(result({"model", "collect", "--kernels", "2", "--db", "other.db"})["measured"] == 0);
  result({"model", "export", "-o", "own.jsonl"});
  result({"model", "export", "--db", "other.db", "-o", "both.jsonl"});
  CHECK((read_file("both.jsonl") == read_file("own.jsonl") + read_file("toy.jsonl") + "\n"));
  CHECK_THAT(failure({"model", "export", "-o", "./halograd.db"}), Contains("would replace --db"));
}

TEST_CASE_METHOD(User, "a user's tuning becomes training data, which can be held out") {
  save_step(product(), "lone.step");
  result({"tune", "lone.step", "--trials", "6"});
  result({"model", "export", "-o", "own.jsonl"});
  const std::vector<cost::Pool> pools = load_records({"own.jsonl"}, cost::Timings::Required);
  REQUIRE(pools.size() == 1);
  CHECK(cost::number_in(pools[0].hardware, "gflops") > 0);
  CHECK_FALSE(pools[0].trials.back().derived.empty());

  write_file("toy.jsonl", records_text(toy_pool(8, 100)));
  const Words train = {"model", "train", "--records", "own.jsonl", "toy.jsonl", "--steps", "3", "--out", "mine.model"};
  CHECK(result(train + Words{"--hold-out", "lone.step"})["held_out"] == 6);
  CHECK(result(train + Words{"--from", "mine.model"})["loss"] > 0);
  CHECK(result({"tune", "lone.step", "--trials", "8", "--model", "mine.model"})["measured"] == 2);
}

TEST_CASE_METHOD(User, "imported timings count here only if this machine took them") {
  save_step(product(), "lone.step");
  const Words tune = {"tune", "lone.step", "--trials", "1"};
  result(tune + Words{"--db", "first.db"});
  result({"model", "export", "--db", "first.db", "-o", "own.jsonl"});
  json namesake = json::parse(read_file("own.jsonl"));
  namesake["hardware"]["l2_kib"] = 77;
  write_file("namesake.jsonl", namesake.dump());

  result({"model", "import", "own.jsonl", "--db", "same.db"});
  CHECK(result(tune + Words{"--db", "same.db"})["measured"] == 0);
  CHECK(result({"compile", "lone.step", "-o", ".", "--db", "same.db"})["tuned"] == 1);
  result({"model", "import", "namesake.jsonl"});
  CHECK(result(tune)["measured"] == 1);
  result({"model", "export", "-o", "both.jsonl"});
  const std::vector<cost::Pool> pools = load_records({"both.jsonl"}, cost::Timings::Required);
  REQUIRE(pools.size() == 2);
  CHECK(cost::number_in(pools[0].hardware, "l2_kib") != cost::number_in(pools[1].hardware, "l2_kib"));
}

TEST_CASE_METHOD(User, "two other machines with one processor name keep their own schedules") {
  save_step(product(), "lone.step");
  for (const int kib : {64, 512}) {
    const json fields = {{"threads", 2}, {"l2_kib", kib}};
    const json file = {{"version", 1}, {"target", make_target().halide}, {"processor", "board"}, {"hardware", fields}};
    write_file(std::to_string(kib), file.dump());
  }
  const auto predicted = [&](const char* file) {
    return result({"compile", "lone.step", "-o", ".", "--hardware", file})["predicted"];
  };
  result({"tune", "lone.step", "--trials", "0", "--hardware", "64"});
  CHECK(predicted("64") == 1);
  CHECK(predicted("512") == 0);
  result({"tune", "lone.step", "--trials", "0", "--hardware", "512"});
  CHECK(predicted("512") == 1);
}

TEST_CASE_METHOD(User, "score prints one cost a line, in the records' order") {
  const std::array pools = {toy_pool(2, 100), toy_pool(32, 1000)};
  std::string text;
  std::vector<double> seconds;
  for (std::size_t i = 0; i < 2 * pools[0].trials.size(); ++i) {
    const cost::Pool& pool = pools.at(i % 2);
    text += record_text(pool, pool.trials[i / 2]) + "\n";
    seconds.push_back(seconds_of(pool)[i / 2]);
  }
  write_file("toy.jsonl", text);
  write_file("others.jsonl", records_text(toy_pool(2, 70)) + records_text(toy_pool(2, 140)) +
                                 records_text(toy_pool(32, 700)) + records_text(toy_pool(32, 1400)));
  result({"model", "train", "--records", "others.jsonl", "--out", "toy.model", "--steps", "200", "--threads", "1"});
  const std::vector<double> costs =
      numbers_in(run({"model", "score", "--model", "toy.model", "--records", "toy.jsonl"}).out);
  REQUIRE(costs.size() == seconds.size());
  CHECK(cost::kendall_tau(costs, seconds) > 0.85);

  CHECK_THAT(run({"model", "score", "--records", "toy.jsonl"}).err, Contains("never trained on: order"));
  CHECK_THAT(failure({"model", "eval", "--records", "toy.jsonl", "--split", "attention"}), Contains("no such split"));
  CHECK_THAT(failure({"model", "train", "--records", "toy.jsonl", "--out", "./toy.jsonl"}), Contains("would replace"));
  save_step(product(), "lone.step");
  const std::string old_model = HALOGRAD_SOURCE_DIR "/test/data/formats/cost-model-1/cost.model";
  CHECK_THAT(run({"tune", "lone.step", "--trials", "0", "--model", old_model}).err, Contains("never trained on"));
  write_file("empty.jsonl", "");
  CHECK_THAT(failure({"model", "train", "--records", "empty.jsonl", "--out", "none.model"}), Contains("no records"));
  CHECK_FALSE(std::filesystem::exists("none.model"));
}

TEST_CASE("the corpus is whole, and holds none of the held-out kernels") {
  std::vector<std::string> files;
  std::uintmax_t bytes = 0;
  for (const auto& file : std::filesystem::directory_iterator(HALOGRAD_SOURCE_DIR "/costmodel/corpus")) {
    files.push_back(file.path());
    bytes += file.file_size();
  }
  CHECK(bytes < 10'000'000);
  CHECK(std::filesystem::file_size(HALOGRAD_SOURCE_DIR "/costmodel/cost.model") < 2'000'000);
  const std::vector<cost::Pool> pools = load_records(files, cost::Timings::Required);
  CHECK(count_trials(pools) >= 30'000);

  // No change to the schedule space may strand stored schedules. Only a legal one gets traits.
  std::ptrdiff_t stranded = 0;
  for (const cost::Pool& pool : pools) {
    if (cost::word_in(pool.task, "type") != "plan")
      stranded += std::ranges::count_if(pool.trials, [](const cost::Trial& trial) { return trial.derived.empty(); });
  }
  CHECK(stranded == 0);

  CHECK(make_splits(pools).size() == 5);
  for (const cost::Pool& pool : held_out()) CHECK(std::ranges::count(pools, pool.shape, &cost::Pool::shape) == 0);
}

// This fails if a change to the traits or the schedule space leaves the weights behind.
TEST_CASE("the cost model that ships ranks kernels that it has never seen better than counting cycles does") {
  const std::vector<cost::Pool> pools = held_out();
  double counting = 0;
  for (const cost::Pool& pool : pools) {
    std::vector<double> cycles;
    for (const cost::Trial& trial : pool.trials) cycles.push_back(trial.estimate.value_or(INFINITY));
    counting += cost::kendall_tau(cycles, seconds_of(pool)) / static_cast<double>(pools.size());
  }
  CHECK(mean_tau(shipped_model, pools) > counting);
}

TEST_CASE_METHOD(User, "training on from the shipped model learns new records, and forgets little") {
  write_file("toy.jsonl", records_text(toy_pool(8, 100)));
  const json trained =
      result({"model", "train", "--from", shipped_model, "--records", "toy.jsonl", "-o", "mine.model"});
  CHECK(trained["rehearsed"] >= 30'000);
  CHECK(mean_tau("mine.model", held_out()) > mean_tau(shipped_model, held_out()) - 0.03);
  CHECK(mean_tau("mine.model", {toy_pool(8, 130)}) > 0.6);
}

TEST_CASE_METHOD(User, "a database of version 1 is read unchanged, and upgraded by a writer") {
  std::filesystem::copy(HALOGRAD_SOURCE_DIR "/test/data/formats/database-1/tuning.db", "halograd.db");
  const std::string before = read_file("halograd.db");
  CHECK(result({"model", "export", "-o", "old.jsonl"})["records"] == 10);
  CHECK((read_file("halograd.db") == before));
  CHECK(result({"model", "import", "old.jsonl"})["known"] == 10);
  result({"model", "export", "-o", "new.jsonl"});
  CHECK(read_file("new.jsonl") == read_file("old.jsonl"));
  CHECK(numbers_in(run({"model", "score", "--records", "new.jsonl"}).out).size() == 10);
}

TEST_CASE_METHOD(User, "the files of the cost model's first release open") {
  for (const std::string format : {"step-1", "database-2", "records-1", "hardware-1", "cost-model-1"})
    std::filesystem::copy(HALOGRAD_SOURCE_DIR "/test/data/formats/" + format, ".");
  CHECK(result({"model", "import", "records.jsonl", "--db", "tuning.db"})["added"] == 0);
  const Words there = {"tiny.step", "--db", "tuning.db", "--hardware", "hardware.json"};
  CHECK_THAT(result(Words{"explain"} + there)["kernels"][0]["sentence"], Contains("threads=64"));
  CHECK(result(Words{"compile", "-o", "."} + there)["predicted"] > 0);
  // The model was trained on the last two records, which are another tuner's.
  const json costs = result({"model", "score", "--model", "cost.model", "--records", "records.jsonl"})["costs"];
  CHECK(costs[costs.size() - 2].get<double>() == Approx(0.002).epsilon(0.1));
  CHECK(costs[costs.size() - 1].get<double>() == Approx(0.005).epsilon(0.1));
}
