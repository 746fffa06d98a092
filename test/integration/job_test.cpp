// Data-parallel training under mpirun, on this machine.

#include <regex>

#include "test/integration/shipper.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using nlohmann::json;

namespace {

/// Open MPI is told to use shared memory alone. Its plugins leak, and are unloaded before LeakSanitizer can name them.
const std::string mpirun = std::string(is_sanitized ? "env LSAN_OPTIONS=detect_leaks=0 " : "") +
                           "mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader -n ";

class Launcher : public Shipper {
public:
  bool has_mpi() { return has("mpirun") && has("mpicc"); }

  static std::string training(const std::string& workload, const std::string& flags) {
    return fmt::format("'{}' train '{}' --data '{}' {}", command, step_file(workload + "_small"), data_file(workload),
                       flags);
  }

  json printed_by(const std::string& line) {
    shell(line + " --json > printed");
    return json::parse(read_file("printed"));
  }
};

void check_close(const Floats& got, const Floats& expected) {
  REQUIRE(got.size() == expected.size());
  CHECK(distance(got, expected) <= 1e-5 * distance(expected, Floats(expected.size())));
}

} // namespace

TEST_CASE_METHOD(Launcher, "two ranks at half the batch match one process at the whole batch") {
  if (!has_mpi()) return;
  const std::string name = GENERATE("mlp", "gpt", "two_tower");
  CAPTURE(name);
  // The last batch of each epoch is short, and for two of the three leaves a rank without examples.
  const std::string flags =
      fmt::format("--epochs 2 --validation '{}' {}", data_file(name), name == "gpt" ? "--optimizer sgd" : "");
  const json one = printed_by(training(name, flags + " --batch-size 8 --save one"));
  const json two = printed_by(mpirun + "2 " + training(name, flags + " --batch-size 4 --save two --log log.csv"));
  CHECK(two["ranks"] == 2);
  check_close(two["losses"], one["losses"]);
  for (const char* part : {"metrics", "validation"}) {
    for (const auto& metric : one[part].items())
      check_close({two[part][metric.key()].get<float>()}, {metric.value().get<float>()});
  }
  const ir::Program program = load_step(step_file(name + "_small")).program();
  for (const ir::VariablePtr& variable : program.variables) {
    CAPTURE(variable->name);
    if (variable->role == ir::Variable::Role::Parameter)
      check_close(values("two", variable->name), values("one", variable->name));
  }
}

TEST_CASE_METHOD(Launcher, "a linked app trains on three ranks, and agrees with PyTorch") {
  if (!has_mpi()) return;
  build_app("resnet", {"--ranks", "3", "--split-batch", "--single-threaded"}, "mpicc -DWITH_MPI",
            "out/libapp.a -lstdc++ -lm");
  CHECK(std::filesystem::exists("out/halograd/mpi.h"));
  check_app("resnet", mpirun + "3");
  CHECK_THAT(run({"-c", mpirun + "2 ./app none 1"}, "sh").err,
             Contains("the job has 2 ranks, but 'resnet_small' is compiled for 3"));
}

TEST_CASE_METHOD(Launcher, "a lost rank ends the job with an error, and it resumes from the checkpoint") {
  if (!has_mpi()) return;
  const std::string flags = "--batch-size 4 --resume --save-every 3 --save ";
  // The second rank is killed once there is a checkpoint.
  write_file("rank", R"(if [ "$OMPI_COMM_WORLD_RANK" = 1 ]; then
      (until [ -e broken ]; do sleep 0.01; done; kill -9 $$) &
    fi
    exec "$@")");
  CHECK(run({"-c", mpirun + "2 sh rank " + training("mlp", flags + "broken --epochs 100000000")}, "sh").status > 0);
  const int step = json::parse(SafetensorsFile("broken").metadata.at("halograd.position"))["step"];
  const std::string epochs = fmt::format(" --epochs {}", step / 5 + 2);
  const json resumed = printed_by(mpirun + "2 " + training("mlp", flags + "broken" + epochs));
  CHECK(resumed["losses"].size() == resumed["steps"].get<std::size_t>() - step);
  printed_by(mpirun + "2 " + training("mlp", flags + "unbroken" + epochs));
  CHECK(read_file("broken") == read_file("unbroken"));
}

TEST_CASE_METHOD(Launcher, "ranks take the schedules for their share of the cores, and keep to that share") {
  if (!has_mpi()) return;
  const std::string job = mpirun + "2 --bind-to none " + training("mlp", "");
  std::smatch share;
  const std::string usual = shell(job);
  REQUIRE(std::regex_search(usual, share, std::regex(R"(2 ranks of (\d+) threads)")));
  const Words writing = {"schedules", step_file("mlp_small"), "-o", "file"};
  result(writing);
  const std::string mismatched = shell(job + " --schedules file");
  CHECK_THAT(mismatched, Contains(share[0]) && Contains("does not match"));
  CHECK(mismatched.find("does not match") == mismatched.rfind("does not match"));
  result(writing + Words{"--ranks", "2", "--threads", share[1]});
  CHECK_THAT(shell(job + " --schedules file"), Contains(share[0]) && !Contains("warning"));
}

TEST_CASE_METHOD(Launcher, "ranks divide the cores of their job, and not those of the machine") {
  if (!has_mpi() || !has("taskset")) return;
  const std::string confined = fmt::format("taskset -c {} ", sched_getcpu());
  CHECK_THAT(shell(confined + mpirun + "2 --bind-to none " + training("mlp", "")), Contains("2 ranks of 1 threads"));
}

TEST_CASE_METHOD(Launcher, "ranks that disagree are told so") {
  if (!has_mpi()) return;
  const auto complaint = [&](const std::string& flags) {
    const Outcome outcome =
        run({"-c", mpirun + "1 " + training("mlp", "") + " : -n 1 " + training("mlp", flags)}, "sh");
    CHECK(outcome.status > 0);
    return outcome.err;
  };
  CHECK_THAT(complaint("--data_length 20"), Contains("the number of examples is 35 for rank 0, and 20 for rank 1"));
  CHECK_THAT(complaint("--no-shuffle"), Contains("shuffling is 1 for rank 0"));
  CHECK_THAT(shell(mpirun + "2 " + training("mlp", "--alone")), Contains("5 steps") && !Contains("ranks"));
  CHECK_THAT(complaint("--seed 1"), Contains("rank 1 has other values") && !Contains("safetensors"));
  CHECK_THAT(run({"-c", mpirun + "2 " + training("shortlist", "")}, "sh").err, Contains("--split-batch"));
}
