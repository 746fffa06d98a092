// tune --runner, with local processes in place of other machines.

#include <fstream>

#include "test/integration/shipper.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using nlohmann::json;

namespace {

Words tune(const char* trials) { return {"tune", step_file("tiny_small"), "--guide", "none", "--trials", trials}; }

/// Whether the process whose number is in the file ends. Where nothing reaps orphans, it stays as a zombie.
bool comes_to_an_end(const std::string& file) {
  const std::string path = fmt::format("/proc/{}/stat", std::stoi(read_file(file)));
  for (int turn = 0; turn < 3000; ++turn) {
    std::string state;
    if (!std::getline(std::ifstream(path), state) || state.find(") Z ") != std::string::npos) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

} // namespace

TEST_CASE_METHOD(User, "runners share the measuring, and one that dies costs only its candidate") {
  // This one prints a banner, is cut off in the middle of its work, and then cannot be started again.
  write_file("flaky", R"([ ! -e started ] || exit 1
    touch started; echo Welcome; dd bs=1 count=400000 status=none | "$@")");
  write_file("steady", R"(tee heard | "$@")");
  const Outcome outcome = run(tune("4") + Words{"--json", "--runner", "sh flaky", "--runner", "sh steady"});
  CAPTURE(outcome.err);
  REQUIRE(outcome.status == 0);
  const json report = json::parse(outcome.out);
  CHECK_THAT(outcome.err, Contains("'sh flaky'") && Contains("The other runners go on"));
  CHECK(report["rejected"] <= 1);
  CHECK(report["measured"] > 20);
  CHECK(report["step_us"] > 0);
  CHECK_THAT(read_file("heard"), Contains("hopeless_seconds"));
  // They are this machine, so its other commands use their results.
  CHECK(result({"compile", step_file("tiny_small"), "-o", "out"})["tuned"] > 0);
}

TEST_CASE_METHOD(User, "a runner that waits to start again holds up neither the others nor the end") {
  // Like a job that is put back into a queue.
  write_file("queued", R"([ ! -e started ] || { echo $$ > waiting.new; mv waiting.new waiting; exec sleep 1000; }
    touch started; dd bs=1 count=400000 status=none | "$@")");
  const Words flags = {"--json", "--runner", "sh queued"};
  const auto is_waiting = [] { return std::filesystem::exists("waiting"); };
  Outcome outcome;
  SECTION("beside another") { outcome = run(tune("4") + flags + Words{"--runner", "env"}); }
  SECTION("alone, until an interrupt") { outcome = stop(tune("1000") + flags, SIGINT, is_waiting); }
  CAPTURE(outcome.err);
  REQUIRE(outcome.status == 0);
  CHECK(json::parse(outcome.out)["measured"] > 0);
  CHECK_THAT(outcome.err, !Contains("no runner answered"));
  CHECK(comes_to_an_end("waiting"));
}

TEST_CASE_METHOD(User, "an interrupt leaves no child and no temporary folder behind") {
  write_file("slow", "echo $$ > waiting.new; mv waiting.new waiting; exec sleep 1000");
  const auto is_waiting = [] { return std::filesystem::exists("waiting"); };
  SECTION("of a runner's first start") {
    CHECK(stop(tune("1") + Words{"--runner", "sh slow"}, SIGINT, is_waiting).status == 1);
  }
  SECTION("of a source's build") {
    write_file("model.cpp", "");
    CHECK(stop({"CXX=sh slow", command, "tune", "model.cpp"}, SIGTERM, is_waiting, "env").status == 1);
  }
  CHECK(comes_to_an_end("waiting"));
  CHECK_THAT(shell("ls"), !Contains("halograd-"));
}

TEST_CASE_METHOD(User, "a command that starts no runner is named, and nothing is recorded") {
  CHECK_THAT(failure(tune("1") + Words{"--runner", "false"}),
             Contains("--runner 'false': it ended before a runner answered"));
  write_file("other", R"(echo '{"halograd_runner":99}')");
  CHECK_THAT(failure(tune("1") + Words{"--runner", "sh other"}), Contains("another release"));
  CHECK_FALSE(std::filesystem::exists("halograd.db"));
}

#if defined(__x86_64__)
TEST_CASE_METHOD(Shipper, "an AArch64 runner is built, tunes for its machine, and gives a library that is right",
                 "[slow]") {
  if (!has("aarch64-linux-gnu-g++") || !has("qemu-aarch64")) return;
  result({"runner", "--target", "arm-64-linux", "--single-threaded", "-o", "halograd-runner"});
  const std::string qemu = "qemu-aarch64 -L /usr/aarch64-linux-gnu";
  const Words board = {"--runner", qemu + " ./halograd-runner"};
  const json report = result(tune("3") + board);
  CHECK(report["measured"] > 10);
  CHECK(report["rejected"] == 0);
  CHECK(result(Words{"hardware", "-o", "board.json"} + board)["target"] == "arm-64-linux");
  const Words flags = {"--hardware", "board.json", "--single-threaded"};
  CHECK(result(Words{"compile", step_file("tiny_small"), "-o", "out"} + flags)["tuned"] > 0);
  build_app("tiny", flags, "aarch64-linux-gnu-gcc", "out/libapp.a -lstdc++ -lm");
  check_app("tiny", qemu);
  CHECK_THAT(failure(tune("3") + board + Words{"--runner", "env"}), Contains("different machines"));
}
#endif
