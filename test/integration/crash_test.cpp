// Kills, full disks, and commands that share files.

#include <sqlite3.h>

#include <random>

#include "test/integration/shipper.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

namespace {

/// The first column of the last row.
std::string query(const char* sql) {
  sqlite3* connection = nullptr;
  sqlite3_open("halograd.db", &connection);
  std::string answer;
  const auto keep = [](void* to, int, char** row, char**) {
    *static_cast<std::string*>(to) = row[0];
    return 0;
  };
  CHECK(sqlite3_exec(connection, sql, keep, &answer, nullptr) == SQLITE_OK);
  sqlite3_close(connection);
  return answer;
}

int whole_measurements() {
  REQUIRE(query("PRAGMA integrity_check") == "ok");
  return query("SELECT count(*) FROM sqlite_master") == "0" ? 0 : std::stoi(query("SELECT count(*) FROM measurements"));
}

Words training() { return {"train", step_file("mlp_small"), "--data", data_file("mlp"), "--resume", "--save"}; }

Words tuning() { return {"tune", step_file("mlp_small"), "--guide", "none"}; }

std::string as_line(const Words& arguments) {
  std::string line = fmt::format("'{}'", User::command);
  for (const std::string& word : arguments) line += fmt::format(" '{}'", word);
  return line;
}

class Killer : public User {
public:
  /// Half of the kills come from the start on, and half once `is_at_work` holds.
  void kill_at_random(const Words& arguments, const std::function<bool()>& is_at_work) {
    using Clock = std::chrono::steady_clock;
    const auto delay = std::chrono::microseconds(random_() % 200'000);
    std::optional<Clock::time_point> end;
    const bool from_start = random_() % 2 == 0;
    const auto is_time = [&] {
      if (!end && (from_start || is_at_work())) end = Clock::now() + delay;
      return end && Clock::now() >= *end;
    };
    REQUIRE(stop(arguments, SIGKILL, is_time).status == -SIGKILL);
  }

  static std::function<bool()> when_changed(const char* path) {
    const auto stamp = [path] {
      std::error_code missing;
      return std::filesystem::last_write_time(path, missing);
    };
    return [stamp, before = stamp()] { return stamp() != before; };
  }

private:
  std::mt19937_64 random_{1};
};

} // namespace

TEST_CASE_METHOD(Killer, "fifty kills of train leave every checkpoint whole, and change no result") {
  int step = 0;
  for (int i = 0; i < 50; ++i) {
    kill_at_random(training() + Words{"broken", "--save-every", "1", "--epochs", "1000000"}, when_changed("broken"));
    if (!std::filesystem::exists("broken")) continue;
    const int now = nlohmann::json::parse(SafetensorsFile("broken").metadata.at("halograd.position"))["step"];
    REQUIRE(now >= std::exchange(step, now));
  }
  REQUIRE(step > 0);
  for (const char* name : {"broken", "unbroken"})
    result(training() + Words{name, "--epochs", std::to_string(step / 5 + 1)});
  CHECK(read_file("broken") == read_file("unbroken"));
}

TEST_CASE_METHOD(Killer, "fifty kills of tune leave the database whole, and lose no measurement", "[slow]") {
  int measurements = 0;
  for (int i = 0; i < 50; ++i) {
    kill_at_random(tuning() + Words{"--time", "1h"}, when_changed("halograd.db"));
    const int now = whole_measurements();
    REQUIRE(now >= std::exchange(measurements, now));
  }
  CHECK(measurements > 0);
  CHECK(result({"check", step_file("mlp_small")})["failures"].empty());
}

TEST_CASE_METHOD(User, "a disk that fills up is an error that leaves the old files whole") {
  result(training() + Words{"saved"});
  result(tuning() + Words{"--trials", "1"});
  const std::string checkpoint = read_file("saved");
  const int measurements = whole_measurements();
  // No file may grow past that many bytes. Only the command itself is held to it, since its tools would fail first.
  write_file("cc", R"(exec prlimit --fsize=unlimited: cc "$@")");
  const auto with_room = [&](std::uintmax_t bytes, const Words& arguments) {
    const Outcome outcome =
        run({"-c", fmt::format("CC='sh cc' prlimit --fsize={}: {}", bytes, as_line(arguments))}, "sh");
    CHECK(outcome.status == 1);
    return outcome.err;
  };
  // Nearly the whole checkpoint fits, so that the kernels' objects do too, at any vector width.
  CHECK_THAT(with_room(checkpoint.size() - 64, training() + Words{"saved", "--epochs", "2"}),
             Contains("saved: cannot write"));
  CHECK(read_file("saved") == checkpoint);
  CHECK_THAT(with_room(std::filesystem::file_size("halograd.db"), tuning() + Words{"--time", "10m"}),
             Contains("halograd.db"));
  CHECK(whole_measurements() >= measurements);
  CHECK_THAT(shell("ls"), !Contains(".partial"));
}

TEST_CASE_METHOD(User, "two commands at once share a new database and a new cache") {
  const std::string line = as_line(tuning() + Words{"--trials", "2", "--json"});
  shell(fmt::format("export HALOGRAD_CACHE=cache; {0} > first & other=$!; {0} --seed 1 > second; wait $other", line));
  const auto measured = [](const char* file) { return nlohmann::json::parse(read_file(file))["measured"].get<int>(); };
  CHECK(whole_measurements() == measured("first") + measured("second"));
  shell("HALOGRAD_CACHE=cache " + as_line({"check", step_file("mlp_small")}));
}
