// The search, its runner and its database.

#include <atomic>
#include <mutex>

#include <fmt/core.h>
#include <sqlite3.h>

#include "support/process.h"
#include "test/autotuner/problem.h"

using namespace halograd;
using namespace halograd::backend;
using namespace halograd::tuning;
using namespace halograd::test;
using Catch::Contains;

namespace {

/// Code for a kernel from the body of a C function, in which `out` is the buffer that the kernel writes.
Code handwritten(const Kernel& kernel, const std::string& name, const std::string& body) {
  const auto out = std::find_if(kernel.buffers.begin(), kernel.buffers.end(), [](const auto& b) { return b.written; });
  write_file(name + ".c", fmt::format("int {}(void* const* buffers, void* scratch, int begin, int end) {{\n"
                                      "  volatile float* out = buffers[{}];\n  {}\n  return 0;\n}}\n",
                                      name, out - kernel.buffers.begin(), body));
  std::vector<std::string> command = tool_command("CC", "cc");
  command.insert(command.end(), {"-c", "-fPIC", name + ".c", "-o", name + ".o"});
  run_tool(command);
  return {.digest = name, .stages = {{name, 1, false}}, .object = std::filesystem::absolute(name + ".o")};
}

void execute(const char* path, const char* sql) {
  sqlite3* connection = nullptr;
  sqlite3_open(path, &connection);
  CHECK(sqlite3_exec(connection, sql, nullptr, nullptr, nullptr) == SQLITE_OK);
  sqlite3_close(connection);
}

} // namespace

TEST_CASE_METHOD(User, "a faulty candidate is recorded as failed and never chosen, and the search goes on") {
  const Problem problem(product());
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"__builtin_trap();", "crashed"},
      {"for (;;) out[0] = 0;", "timed out"},
      {"", "computed a wrong value"},
      {"for (int i = 0; i < 37 * 37; ++i) out[i] = 1;", "computed a wrong value"},
      {"out[37 * 37] = 0;", "wrote outside its buffers"}};
  std::mutex mutex;
  std::map<std::string, std::size_t> faulty; // by schedule
  const auto compile = [&](const Kernel& kernel, const Schedule& schedule, const Target& target,
                           const std::filesystem::path& folder) {
    const std::lock_guard lock(mutex);
    if (faulty.size() < faults.size()) faulty.emplace(to_string(schedule), faulty.size());
    const auto found = faulty.find(to_string(schedule));
    return found == faulty.end()
               ? compile_kernel(kernel, schedule, target, folder)
               : handwritten(kernel, fmt::format("fault{}", found->second), faults[found->second].first);
  };
  const TuneReport report = problem.tune({.trials = 12, .compile = compile, .shortest_timeout = 1.5});
  CHECK(report.rejected == std::ssize(faults));

  const Database database = problem.open(Database::Mode::Read);
  const std::vector<Measurement> measurements = database.measurements(problem.kernel());
  REQUIRE(std::ssize(measurements) == report.measured);
  for (const Measurement& measurement : measurements) {
    const auto found = faulty.find(to_string(measurement.schedule));
    CHECK(measurement.seconds.has_value() == (found == faulty.end()));
    if (found != faulty.end()) CHECK_THAT(measurement.failure, Contains(faults[found->second].second));
  }
  CHECK(measurements.back().seconds.has_value());
  CHECK_FALSE(faulty.contains(to_string(database.schedules(problem.plan).front())));
}

TEST_CASE_METHOD(User, "a sum whose terms cancel may be taken in any order, but must still be near zero") {
  const Problem problem(predicting({8, 300}, [](const Tensor& x) {
    return compute({8}, [&](Index i) { return sum(300, [&](Index k) { return x(i, k) - x(i, 299 - k); }); });
  }));
  std::atomic<bool> first = true;
  const auto compile = [&](const Kernel& kernel, const Schedule& schedule, const Target& target,
                           const std::filesystem::path& folder) {
    return first.exchange(false) ? handwritten(kernel, "off", "for (int i = 0; i < 8; ++i) out[i] = 0.01F;")
                                 : compile_kernel(kernel, schedule, target, folder);
  };
  const TuneReport report = problem.tune({.trials = 12, .compile = compile});
  CHECK(report.measured >= 12);
  CHECK(report.rejected == 1);
}

TEST_CASE_METHOD(User, "a predicted schedule that fails when it is measured gives way to the default") {
  const Problem problem(product());
  problem.open().predict(problem.kernel(), problem.unusual_schedule(), 1e-6);
  REQUIRE(problem.open().schedules(problem.plan).front() == problem.unusual_schedule());
  const auto compile = [](const Kernel& kernel, const Schedule&, const Target&, const std::filesystem::path&) {
    return handwritten(kernel, "idle", "");
  };
  CHECK(problem.tune({.trials = 2, .compile = compile}).rejected == 1);
  CHECK(problem.open().schedules(problem.plan) == default_schedules(problem.plan, problem.target));
  CHECK_FALSE(problem.open().prediction(problem.kernel()).has_value());
}

TEST_CASE_METHOD(User, "a kernel of a few microseconds is not given threads for a lucky timing") {
  Problem problem(product(24));
  problem.target = make_target("host", 2);
  if (problem.target.threads < 2) {
    WARN("skipped: there is no second core");
    return;
  }
  const Schedule serial = default_schedule(problem.kernel(), problem.target);
  const Schedule parallel = closest_schedule(problem.kernel(), problem.target, {{"parallel", 1}});
  REQUIRE(parallel != serial);
  problem.open().record(problem.kernel(), std::vector<Measurement>{{serial, 2e-6}, {parallel, 1e-6}});
  std::atomic<bool> judged = false;
  const auto compile = [&](const Kernel& kernel, const Schedule& schedule, const Target& target,
                           const std::filesystem::path& folder) {
    if (schedule == parallel) judged = true;
    return compile_kernel(kernel, schedule, target, folder);
  };
  CHECK(problem.tune({.trials = 4, .compile = compile}).measured == 2);
  CHECK_FALSE(judged);
}

TEST_CASE_METHOD(User, "a lone max reduction tunes with one trial") {
  const Problem problem(predicting({1009}, [](const Tensor& x) { return max(x); }));
  const TuneReport report = problem.tune({.trials = 1});
  CHECK(report.measured == 1);
  CHECK(report.rejected == 0);

  const Database database = problem.open(Database::Mode::Read);
  REQUIRE(database.choice(problem.kernel()).has_value());
  const Executable tuned(problem.plan, problem.target, database.schedules(problem.plan));
  std::vector<float> x(1009, -7);
  x.back() = -2;
  float y = 0;
  const void* const input = x.data();
  void* const output = &y;
  CHECK(runtime::Instance(tuned.program(), {.threads = 1}).run(problem.entry, &input, 0, &output) == HALOGRAD_OK);
  CHECK(y == -2);
}

TEST_CASE_METHOD(User, "records belong to one kernel, target, thread count and processor") {
  const Problem problem(product());
  const Schedule schedule = problem.unusual_schedule();
  problem.open().record(problem.kernel(), {schedule, 1e-6, ""});
  problem.open().choose(problem.kernel(), schedule, 1e-6);
  const Database database = problem.open(Database::Mode::Read);
  CHECK(database.measurements(problem.kernel()).size() == 1);
  CHECK(database.schedules(problem.plan).front() == schedule);

  std::vector<Target> others(3, problem.target);
  others[0].halide += "-no_asserts";
  others[1].threads = 2;
  others[2].processor = "another";
  for (const Target& target : others) {
    const Database other("halograd.db", target, Database::Mode::Read);
    CHECK(other.measurements(problem.kernel()).empty());
    CHECK(other.schedules(problem.plan) == default_schedules(problem.plan, target));
  }
  const Problem new_shape(product(38));
  CHECK(database.measurements(new_shape.kernel()).empty());
  CHECK(database.schedules(new_shape.plan) == default_schedules(new_shape.plan, problem.target));

  execute("halograd.db", "UPDATE choices SET lowering = lowering - 1");
  CHECK_FALSE(database.choice(problem.kernel()).has_value());
}

TEST_CASE_METHOD(User, "the commands take the schedule that the database holds") {
  const Problem problem(product());
  save_step(product(), "lone.step");
  const auto archive = [&] {
    result({"compile", "lone.step", "--threads", "1", "-o", "."});
    return read_archive("liblone.a");
  };
  const std::string by_default = archive();
  CHECK((archive() == by_default));
  const Schedule schedule = problem.unusual_schedule();
  problem.open().choose(problem.kernel(), schedule, 1e-6);
  CHECK(result({"explain", "lone.step", "--threads", "1"})["kernels"][0]["schedule"] == to_string(schedule));
  CHECK((archive() != by_default));
}

TEST_CASE_METHOD(User, "a newer database and a foreign file are refused, and left alone") {
  const Problem problem(product());
  const Database::Mode mode = GENERATE(Database::Mode::Read, Database::Mode::Write);
  const auto check_refused = [&](const char* cause) {
    const std::string before = read_file("halograd.db");
    CHECK_THROWS_WITH(problem.open(mode), Contains("halograd.db: ") && Contains(cause));
    CHECK((read_file("halograd.db") == before));
    std::filesystem::remove("halograd.db");
  };
  problem.open();
  execute("halograd.db", "PRAGMA user_version = 1000");
  check_refused("it has database version 1000");
  execute("halograd.db", "CREATE TABLE recipes (name TEXT)");
  check_refused("not a tuning database");
  write_file("halograd.db", std::string(200, 'x'));
  check_refused("not a database");
}

TEST_CASE_METHOD(User, "a tune that is interrupted or killed loses nothing") {
  const int signal = GENERATE(SIGINT, SIGKILL);
  CAPTURE(signal);
  const Problem problem(product());
  save_step(product(), "lone.step");
  const auto records = [&] {
    Words all;
    for (const Measurement& m : problem.open(Database::Mode::Read).measurements(problem.kernel()))
      all.push_back(fmt::format("{}: {}", to_string(m.schedule), m.seconds.value_or(-1)));
    return all;
  };
  Words seen;
  const Outcome outcome = stop({"tune", "lone.step", "--threads", "1", "--time", "10m", "--json"}, signal,
                               [&] { return (seen = records()).size() >= 3; });
  const Words kept = records();
  REQUIRE(kept.size() >= seen.size());
  CHECK(std::equal(seen.begin(), seen.end(), kept.begin()));
  REQUIRE(outcome.status == (signal == SIGINT ? 0 : -SIGKILL));
  if (signal == SIGINT) CHECK(nlohmann::json::parse(outcome.out)["measured"] == kept.size());

  const std::size_t measured =
      result({"tune", "lone.step", "--threads", "1", "--trials", std::to_string(kept.size() + 1)})["measured"];
  const Words resumed = records();
  CHECK(measured == 1);
  REQUIRE(resumed.size() == kept.size() + measured);
  CHECK(std::equal(kept.begin(), kept.end(), resumed.begin()));
}
