// What users have stored: it opens, and a measured choice either applies or is named.

#include <fmt/core.h>

#include "autotuner/store/database_file.h"
#include "autotuner/store/schedule_file.h"
#include "backends/runtime/checkpoint/safetensors.h"
#include "costmodel/network/cost_model.h"
#include "halograd/step_file.h"
#include "test/autotuner/problem.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

namespace {

const std::filesystem::path samples = HALOGRAD_SOURCE_DIR "/test/data";

void save_product(const std::string& file, const std::string& name, std::int64_t side, bool with_relu = false) {
  Step step(name);
  const Tensor x = step.fixed_input("x", {side, side});
  step.output("y", with_relu ? relu(matmul(x, x)) : matmul(x, x));
  save_step(step, file);
}

} // namespace

TEST_CASE_METHOD(User, "every stored sample opens") {
  int opened = 0;
  for (const auto& item : std::filesystem::recursive_directory_iterator(samples / "formats")) {
    const std::filesystem::path& file = item.path();
    if (item.is_directory()) continue;
    CAPTURE(file);
    const std::string kind = file.extension();
    if (kind == ".step") {
      CHECK(!make_plan(load_step(file).program(), make_target()).kernels.empty());
    } else if (kind == ".safetensors") {
      CHECK(!runtime::SafetensorsFile(file).tensors.empty());
    } else if (kind == ".db") {
      CHECK(result({"model", "export", "--db", file, "-o", "records.jsonl"})["records"] > 0);
    } else if (kind == ".jsonl") {
      CHECK(!cost::read_pools({file}, cost::Timings::Required).empty());
    } else if (kind == ".model") {
      CHECK(cost::CostModel::load(file).vocabulary().rows() > 0);
    } else if (kind == ".schedules") {
      CHECK(ScheduleFile(file).text() == read_file(file));
    } else if (file.filename() == "trials.json") {
      CHECK(result({"tune", "--import-trials", file.parent_path()})["kernels"] > 0);
    } else {
      CHECK(!read_hardware(file).fields.empty());
    }
    ++opened;
  }
  CHECK(opened >= 13);
}

TEST_CASE_METHOD(User, "each measured choice of the stored databases applies, or is named") {
  const std::string file = samples / "formats" /
                           GENERATE("database-1", "database-2", "database-3", "database-4", "database-5") / "tuning.db";
  const std::string step = samples / "formats/step-1/tiny.step";
  const auto connection = open_database(file, false);
  SQLite::Statement rows(*connection, "SELECT kernel, schedule, type, shape, target, threads, processor "
                                      "FROM choices JOIN kernels ON kernel = digest");
  REQUIRE(rows.executeStep());
  const nlohmann::json machine = {{"version", 1},
                                  {"target", rows.getColumn(4).getString()},
                                  {"processor", rows.getColumn(6).getString()},
                                  {"hardware", {{"threads", rows.getColumn(5).getInt()}}}};
  write_file("machine.json", machine.dump());
  const Outcome there = run({"schedules", step, "--db", file, "--hardware", "machine.json", "-o", "chosen"});
  const Outcome elsewhere = run({"schedules", step, "--db", file, "--target", "x86-64-linux", "-o", "other"});
  CAPTURE(file, there.err, elsewhere.err);
  REQUIRE(there.status == 0);
  int applied = 0;
  do {
    const std::string name = fmt::format("{} {} [{:.8}]", rows.getColumn(2).getString(), rows.getColumn(3).getString(),
                                         rows.getColumn(0).getString());
    const std::string chosen = read_file("chosen");
    const std::string rest = chosen.substr(std::min(chosen.find(rows.getColumn(0).getString()), chosen.size()));
    const std::string line = rest.substr(0, rest.find('\n'));
    const bool applies =
        std::ranges::all_of(parse_schedule(rows.getColumn(1).getString()), [&](const Decision& decision) {
          return line.find(" " + backend::to_string({decision}) + " ") != std::string::npos;
        });
    CAPTURE(name);
    CHECK(applies != (there.err.find(name) != std::string::npos));
    CHECK_THAT(elsewhere.err, Contains(name) && Contains("they are for " + rows.getColumn(4).getString()));
    applied += applies ? 1 : 0;
  } while (rows.executeStep());
  CHECK(applied > 0);
}

TEST_CASE_METHOD(User, "the lines of stored schedule files apply, though kernels have gained decisions") {
  const std::string file = samples / "formats" / GENERATE("schedules-1", "schedules-2") / "tiny.schedules";
  const Outcome outcome =
      run({"compile", samples / "formats/step-1/tiny.step", "--schedules", file, "-o", "out", "--json"});
  CHECK_THAT(outcome.err, !Contains("lacks") && !Contains("not legal") && !Contains("does not apply"));
  CHECK(nlohmann::json::parse(outcome.out)["from_file"] > 10);
}

TEST_CASE_METHOD(User, "a step's measured choices are named once they do not apply, until it is tuned again") {
  const auto warnings = [&](const std::string& step, const Words& flags = {}) {
    const Outcome outcome = run(Words{"schedules", step, "-o", "chosen", "--threads", "1"} + flags);
    REQUIRE(outcome.status == 0);
    std::filesystem::remove("chosen");
    return outcome.err;
  };
  const Words tune = {"tune", "a.step", "--threads", "1", "--trials", "1", "--guide", "none"};
  save_product("a.step", "a", 37);
  result(tune);
  CHECK(warnings("a.step").empty());
  save_product("b.step", "b", 37, true);
  CHECK(warnings("b.step").empty());

  save_product("a.step", "a", 21);
  CHECK_THAT(warnings("a.step"), Contains("have changed their kernels") && Contains("contraction 37x37 over 37 ["));
  CHECK_THAT(run(tune).err, Contains("contraction 37x37 over 37 ["));
  CHECK(warnings("a.step").empty());

  const auto connection = open_database("halograd.db", true);
  connection->exec("UPDATE choices SET schedule = 'lanes=77'");
  CHECK_THAT(warnings("a.step"), Contains("no longer legal") && Contains("21x21") && !Contains("37x37"));
  connection->exec("UPDATE choices SET lowering = 0; UPDATE tunings SET lowering = 0");
  CHECK_THAT(warnings("a.step"), Contains("another release") && Contains("21x21"));
}
