// What a command writes destroys nothing.

#include "test/apps/trainer/line.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
namespace fs = std::filesystem;

namespace {

struct Trainer : User {
  Trainer() {
    write_line_step(Sgd{.learning_rate = 0.05});
    write_line_data(40);
    result(on_line("train", {"--epochs", "20", "--save", "good"}));
    good = read_file("good");
  }

  std::string good;
};

} // namespace

TEST_CASE_METHOD(Trainer, "no output replaces an input, by any name or link") {
  fs::create_symlink("line.csv", "soft");
  fs::create_hard_link("line.step", "hard");
  const std::string data = read_file("line.csv");
  const std::string step = read_file("line.step");
  for (const char* victim : {"./line.csv", "soft", "hard", "good"}) {
    for (const Words& command :
         {on_line("train", {"--save", victim}), on_line("train", {"--log", victim}), on_line("predict", {"-o", victim}),
          on_line("explain", {"--trace", victim}), on_line("tune", {"--db", victim})})
      CHECK_THAT(failure(command + Words{"--weights", "good"}), Contains("would replace"));
  }
  CHECK_THAT(failure({"schedules", "line.step", "-o", "hard"}), Contains("would replace the step"));
  CHECK_THAT(failure(on_line("train", {"--save", "new", "--log", "./new"})), Contains("would replace"));
  fs::copy("good", "other");
  CHECK_THAT(failure(on_line("predict", {"--weights", "other", "-o", "good"})), Contains("would replace a checkpoint"));
  CHECK(read_file("line.csv") == data);
  CHECK(read_file("line.step") == step);
  CHECK(read_file("good") == good);
  result(on_line("train", {"--checkpoint", "good", "--save", "good"}));
  CHECK(values("good", "step") == Floats{210});
}

TEST_CASE_METHOD(Trainer, "a checkpoint and a log outlive a forgotten --resume") {
  write_file("log", "an earlier run's\n");
  result(on_line("train", {"--epochs", "3", "--save", "good", "--log", "log"}));
  CHECK(read_file("good.kept-1") == good);
  CHECK(read_file("log.kept-1") == "an earlier run's\n");
  result(on_line("train", {"--epochs", "9", "--save", "good", "--log", "log", "--resume"}));
  CHECK_FALSE(fs::exists("good.kept-2"));
  CHECK_FALSE(fs::exists("log.kept-2"));
  write_file("notes", "not a log\n");
  result(on_line("train", {"--epochs", "10", "--save", "good", "--log", "notes", "--resume"}));
  CHECK(read_file("notes.kept-1") == "not a log\n");
}

TEST_CASE_METHOD(Trainer, "a checkpoint outlives a run that diverges") {
  CHECK_THAT(failure(on_line("train", {"--epochs", "999", "--save", "good", "--resume", "--learning-rate", "1.2"})),
             Contains("not finite") && Contains("kept as good.kept-1"));
  CHECK(read_file("good.kept-1") == good);
  CHECK(std::isfinite(values("good", "out.weight")[0]));
}

TEST_CASE_METHOD(Trainer, "saving keeps the mode and links, writes through to a device, and clears leftovers") {
  const auto mode = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions("good", mode);
  fs::create_symlink("good", "link");
  write_file("good.99999999-0.partial", "left by a killed save");
  write_file("good.mine.partial", "a user's");
  result(on_line("train", {"--epochs", "21", "--save", "link", "--resume"}));
  CHECK(fs::is_symlink("link"));
  CHECK(values("good", "step") == Floats{210});
  CHECK(fs::status("good").permissions() == mode);
  CHECK_FALSE(fs::exists("good.99999999-0.partial"));
  CHECK(fs::exists("good.mine.partial"));

  // A pipe stands for /dev/null, which a faulty save would replace for the whole machine.
  result(on_line("train", {"--save", "plain"}));
  shell(fmt::format("mkfifo pipe; cat pipe >piped & {} train line.step --data line.csv --save pipe; wait", command));
  CHECK(fs::is_fifo("pipe"));
  CHECK(read_file("piped") == read_file("plain"));
}
