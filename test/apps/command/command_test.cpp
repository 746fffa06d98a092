// The halograd command and the example app, from the outside.

#include <cmath>
#include <numeric>

#include "halograd/dsl.h"
#include "test/support/reference.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using nlohmann::json;
using runtime::SafetensorsFile;

namespace {

namespace fs = std::filesystem;

/// mlp_small takes 7 examples of 53 values and a label below 10. Its data file has 35 examples.
Words mlp(const std::string& command, const std::string& data = data_file("mlp")) {
  return {command, step_file("mlp_small"), "--data", data};
}

/// Some of mlp_small's examples, to be changed and written in NumPy's default types.
struct Examples {
  explicit Examples(std::int64_t count, std::int64_t first = 0) : x_shape{count, 53} {
    const Floats all_x = values(data_file("mlp"), "x");
    const Floats all_labels = values(data_file("mlp"), "label");
    x.assign(all_x.begin() + first * 53, all_x.begin() + (first + count) * 53);
    labels.assign(all_labels.begin() + first, all_labels.begin() + first + count);
  }

  std::string write() const {
    const auto bytes = [](const auto& v) { return std::string(reinterpret_cast<const char*>(v.data()), v.size() * 8); };
    const std::string body = bytes(x) + bytes(labels);
    const std::string header =
        json{{"x", {{"dtype", "F64"}, {"shape", x_shape}, {"data_offsets", {0, x.size() * 8}}}},
             {"label", {{"dtype", "I64"}, {"shape", {labels.size()}}, {"data_offsets", {x.size() * 8, body.size()}}}}}
            .dump();
    write_file("examples", bytes(std::vector<std::uint64_t>{header.size()}) + header + body);
    return "examples";
  }

  std::vector<std::int64_t> x_shape;
  std::vector<double> x;
  std::vector<std::int64_t> labels;
};

void check_keys(const json& result, const Words& keys) {
  CAPTURE(result.dump());
  for (const std::string& key : keys) CHECK((result.contains(key) && !result[key].is_null()));
}

void check_against_pytorch(User& user, const std::string& name) {
  check_trained(name, user.result({"train", step_file(name + "_small"), "--data", data_file(name), "--weights",
                                   data_file(name, "weights"), "--no-shuffle", "--save", "saved"})["losses"]);
}

} // namespace

TEST_CASE_METHOD(User, "tiny agrees with PyTorch") { check_against_pytorch(*this, "tiny"); }
TEST_CASE_METHOD(User, "mlp agrees with PyTorch") { check_against_pytorch(*this, "mlp"); }
TEST_CASE_METHOD(User, "cnn agrees with PyTorch") { check_against_pytorch(*this, "cnn"); }
TEST_CASE_METHOD(User, "resnet agrees with PyTorch") { check_against_pytorch(*this, "resnet"); }
TEST_CASE_METHOD(User, "gpt agrees with PyTorch") { check_against_pytorch(*this, "gpt"); }
TEST_CASE_METHOD(User, "two_tower agrees with PyTorch") { check_against_pytorch(*this, "two_tower"); }
TEST_CASE_METHOD(User, "shortlist agrees with PyTorch") { check_against_pytorch(*this, "shortlist"); }

TEST_CASE_METHOD(User, "each command prints one line of JSON with its keys") {
  const json trained = result(mlp("train") + Words{"--epochs", "2"});
  CHECK(trained.at("losses").size() == 10);
  check_keys(trained.at("metrics"), {"loss", "accuracy"});
  CHECK(result(mlp("predict") + Words{"-o", "outputs", "--weights", data_file("mlp", "weights")}).at("examples") == 35);
  CHECK(values("outputs", "logits").size() == 350);
  check_keys(result(mlp("bench") + Words{"--time", "10ms"}), {"step_us", "p99_us", "arena_bytes", "kernels"});
  CHECK_FALSE(result(mlp("explain")).at("kernels").empty());
  const json compiled = result({"compile", step_file("mlp_small"), "-o", "a folder"});
  check_keys(compiled, {"files", "arena_bytes"});
  for (const json& file : compiled.at("files")) CHECK(fs::file_size(file.get<std::string>()) > 0);
  CHECK_FALSE(fs::exists("halograd.db"));
  check_keys(result(mlp("tune") + Words{"--trials", "1", "--guide", "none"}),
             {"measured", "rejected", "default_step_us", "step_us"});
}

TEST_CASE_METHOD(User, "bad usage exits with 2") {
  CHECK(run({"--help"}).status == 0);
  CHECK_THAT(failure({}, 2), Contains("subcommand is required"));
  CHECK_THAT(failure({"bench"}, 2), Contains("step is required"));
  CHECK_THAT(failure({"train", step_file("mlp_small")}, 2), Contains("--data is required"));
  CHECK_THAT(failure(mlp("predict"), 2), Contains("--output is required"));
  CHECK_THAT(failure(mlp("train") + Words{"--resume"}, 2), Contains("--resume requires --save"));
  for (const Words& flag : {Words{"--threads", "0"}, {"--epochs", "many"}, {"--learning-rate", "nan"}, {"--colour"}})
    CHECK_THAT(failure(mlp("train") + flag, 2), Contains(flag[0]));
  for (const Words& flag : {Words{"--time", "3weeks"}, {"--trials", "-1"}, {"--guide", "luck"}})
    CHECK_THAT(failure(mlp("tune") + flag, 2), Contains(flag[0]));
}

TEST_CASE_METHOD(User, "a bad file is named, with the cause") {
  const std::size_t position = GENERATE(1, 3, 5);
  Words arguments = mlp("train") + Words{"--weights", data_file("mlp", "weights")};
  const std::string good = read_file(std::exchange(arguments[position], "bad file"));
  const bool is_step = position == 1;
  const auto message = [&](const std::string& bytes) {
    write_file("bad file", bytes);
    return failure(arguments);
  };
  const auto named = Contains("bad file: ");
  CHECK_THAT(failure(arguments), named && Contains("No such file"));
  fs::create_directory("bad file");
  CHECK_THAT(failure(arguments), named && Contains("Is a directory"));
  fs::remove("bad file");
  CHECK_THAT(message(""), named && Contains("empty"));
  for (const std::size_t size : {std::size_t{20}, good.size() / 2, good.size() - 1})
    CHECK_THAT(message(good.substr(0, size)), named && Contains("truncated"));
  CHECK_THAT(message("x,label\n0.5,1\n0.25,2\n"), named && Contains(is_step         ? "not a step"
                                                                    : position == 3 ? "it has 2 columns"
                                                                                    : "not a safetensors"));
  // Safetensors has no checksum, so only damage to its header can be seen.
  CHECK_THAT(message(std::string(good).replace(is_step ? good.size() / 2 : 9, 3, "\1\2\3")),
             named && Contains(is_step ? "damaged" : "malformed"));
}

TEST_CASE_METHOD(User, "a file of the wrong shape is named, with both shapes") {
  const std::string other = data_file("tiny", "weights");
  CHECK_THAT(failure(mlp("train") + Words{"--weights", other}),
             Contains(other) && Contains("'fc1.weight' has shape [17, 5], but the step needs [31, 53]"));
  CHECK_THAT(failure(mlp("train") + Words{"--weights", data_file("mlp")}),
             Contains(data_file("mlp")) && Contains("missing 'fc1.weight'") && Contains("unexpected 'label'"));
  CHECK_THAT(failure(mlp("train", other)), Contains(other) && Contains("no tensor for the input 'x'"));

  Examples examples(4);
  examples.x_shape = {53, 4};
  CHECK_THAT(failure(mlp("train", examples.write())),
             Contains("examples: 'x' has shape [53, 4], but the step needs [examples, 53]"));
  examples.x_shape = {5, 53};
  CHECK_THAT(failure(mlp("train", examples.write())), Contains("examples: the data of 'x' does not have the size"));
  examples = Examples(4);
  examples.labels.pop_back();
  CHECK_THAT(failure(mlp("train", examples.write())), Contains("examples: 'x' has 4 examples, but 'label' has 3"));
  CHECK_THAT(failure(mlp("train", Examples(0).write())), Contains("examples: 'x' has no examples"));
  CHECK_THAT(failure(mlp("train") + Words{"--save", "no/folder"}), Contains("no/folder: cannot write"));
}

TEST_CASE_METHOD(User, "wider data is converted, and a value that does not fit is an error") {
  const Examples good(35);
  CHECK(result(mlp("train", good.write()))["losses"] == result(mlp("train"))["losses"]);

  Examples bad = good;
  bad.labels[20] = (std::int64_t{1} << 32) + 1;
  CHECK_THAT(failure(mlp("train", bad.write())),
             Contains("examples: 'label' holds 4294967297 at row-major position 20, which does not fit i32"));
  bad.labels[20] = 10;
  CHECK_THAT(failure(mlp("train", bad.write())),
             Contains("examples: example 20: ") && Contains("'label'") && Contains("is 10"));
  bad = good;
  bad.x[60] = 1e300;
  CHECK_THAT(failure(mlp("train", bad.write())), Contains("examples: 'x' holds 1e+300") && Contains("not fit f32"));
}

TEST_CASE_METHOD(User, "the last short batch trains, and means divide by its real count") {
  const int count = GENERATE(10, 9);
  const auto train = [&](const Examples& examples, const Words& flags) {
    return result(mlp("train", examples.write()) + Words{"--no-shuffle", "--batch-size", "4"} + flags);
  };
  const json whole = train(Examples(count), {"--save", "whole"});
  const Floats losses = whole["losses"];
  REQUIRE(losses.size() == 3);
  CHECK(whole["metrics"]["loss"].get<double>() ==
        Approx((4 * losses[0] + 4 * losses[1] + static_cast<float>(count - 8) * losses[2]) / count));

  // A full batch that repeats the last examples has the same mean.
  Examples padded(count);
  for (const Examples last(count - 8, 8); padded.labels.size() < 12;) {
    padded.x.insert(padded.x.end(), last.x.begin(), last.x.end());
    padded.labels.insert(padded.labels.end(), last.labels.begin(), last.labels.end());
  }
  padded.x_shape[0] = 12;
  CHECK_THAT(train(padded, {"--save", "padded"})["losses"].get<Floats>(), Catch::Approx(losses));
  for (const char* name : {"fc1.weight", "fc1.weight.momentum_buffer", "fc3.bias"})
    CHECK_THAT(values("whole", name), Catch::Approx(values("padded", name)).margin(1e-6));
}

TEST_CASE_METHOD(User, "a rate that diverges keeps the last good checkpoint") {
  const Words train = mlp("train") + Words{"--save", "saved", "--resume"};
  result(train);
  const std::string good = read_file("saved");
  CHECK_THAT(failure(train + Words{"--epochs", "3", "--learning-rate", "1e30"}),
             Contains("'loss' is not finite") && Contains("diverged"));
  CHECK((read_file("saved") == good));
  CHECK(result(train + Words{"--epochs", "3", "--learning-rate", "0.001"})["losses"].size() == 10);
  CHECK(values("saved", "learning_rate") == Floats{0.001F});
}

TEST_CASE_METHOD(User, "a run that is stopped and resumed equals an unbroken one") {
  const int signal = GENERATE(0, SIGINT, SIGKILL);
  CAPTURE(signal);
  const Words train = {"train", step_file("tiny_small"), "--data", data_file("tiny"), "--seed", "7"};
  const Words broken = train + Words{"--save", "broken", "--save-every", "3", "--resume", "--log", "broken.csv"};
  if (signal == 0) {
    result(broken);
  } else {
    const Outcome outcome = stop(broken + Words{"--epochs", "1000000000"}, signal, [] { return fs::exists("broken"); });
    CHECK(outcome.status == (signal == SIGINT ? 1 : -SIGKILL));
    if (signal == SIGINT) CHECK_THAT(outcome.err, Contains("interrupted after step"));
  }
  const int steps = json::parse(SafetensorsFile("broken").metadata.at("halograd.position"))["step"];
  const Words epochs = {"--epochs", std::to_string(steps / 5 + 2)};
  CHECK(result(broken + epochs)["losses"].size() == static_cast<std::size_t>(10 - steps % 5));
  result(train + epochs + Words{"--save", "unbroken", "--log", "unbroken.csv"});
  CHECK((read_file("broken") == read_file("unbroken")));
  CHECK(read_file("broken.csv") == read_file("unbroken.csv"));
  CHECK_THAT(failure(broken + Words{"--no-shuffle"}),
             Contains("broken: training cannot resume, because shuffling was true and is now false"));
}

TEST_CASE_METHOD(User, "the logs hold each loss and each epoch's metrics") {
  const json trained = result(mlp("train") + Words{"--epochs", "2", "--validation", data_file("mlp"), "--log",
                                                   "log.csv", "--tensorboard", "events"});
  std::istringstream lines(read_file("log.csv"));
  std::string line;
  std::getline(lines, line);
  CHECK(line == "step,epoch,name,value");
  std::map<std::string, float> rows;
  while (std::getline(lines, line)) rows[line.substr(0, line.rfind(','))] = std::stof(line.substr(line.rfind(',') + 1));
  CHECK(rows.size() == 10 + 2 * 4);
  CHECK(rows.at("1,1,\"step/loss\"") == trained["losses"][0].get<float>());
  CHECK(rows.at("10,2,\"step/loss\"") == trained["losses"][9].get<float>());
  CHECK(rows.at("10,2,\"train/loss\"") == trained["metrics"]["loss"].get<float>());
  CHECK(rows.at("10,2,\"validation/accuracy\"") == trained["validation"]["accuracy"].get<float>());
  CHECK_THAT(read_file(*fs::directory_iterator("events")), Contains("brain.Event:2") && Contains("validation/loss"));
}

TEST_CASE_METHOD(User, "tune resumes from its database, and the other commands use its choices") {
  const auto tuned_kernels = [&](const Words& flags) {
    const json kernels = result(mlp("explain") + flags)["kernels"];
    return std::count_if(kernels.begin(), kernels.end(), [](const json& kernel) { return kernel["tuned"] == true; });
  };
  CHECK(tuned_kernels({}) == 0);
  const int kernels = result(mlp("tune") + Words{"--trials", "1"})["measured"];
  CHECK(kernels > 0);
  CHECK(result(mlp("tune") + Words{"--trials", "1"})["measured"] == 0);
  const json more = result(mlp("tune") + Words{"--trials", "2"});
  CHECK((more["measured"] > 0 && more["measured"] <= kernels));
  CHECK(more["rejected"] == 0);

  CHECK(tuned_kernels({}) == result(mlp("bench") + Words{"--time", "10ms"})["kernels"]);
  CHECK(tuned_kernels({"--db", "another.db"}) == 0);
  CHECK(result({"compile", step_file("mlp_small"), "-o", "library"})["tuned"] >= kernels);
  check_against_pytorch(*this, "mlp");

  write_file("notes.db", std::string(200, 'x'));
  for (const char* name : {"tune", "bench", "explain", "train"})
    CHECK_THAT(failure(mlp(name) + Words{"--db", "notes.db"}), Contains("notes.db: file is not a database"));
}

TEST_CASE_METHOD(User, "the example app is small and does not link Halide") {
  REQUIRE(run({"-o", "app", HALOGRAD_BINARY_DIR "/bin/train-mlp"}, STRIP).status == 0);
  if (!is_sanitized) CHECK(fs::file_size("app") < 1'000'000); // the sanitizers' own code is several times that
  CHECK_THAT(run({"--dynamic", "app"}, READELF).out, Contains("libtbb") && !Contains("libHalide"));
}

TEST_CASE("check passes a sound step, and names a gradient that is wrong") {
  User user;
  for (const char* name : {"resnet_small", "gpt_small"})
    CHECK(user.result({"check", step_file(name)})["compared"] > 20);

  Step step("wrong");
  const Tensor w = step.parameter("w", {5}, init::normal());
  const Tensor twice = custom_gradient(2 * w, {w}, [](const Tensor& g) { return std::vector{3 * g}; });
  struct Own {
    double learning_rate;
    void operator()(Update& u) const { u.assign(u.parameter, u.parameter - u.rate * u.gradient); }
  };
  step.minimize(mean(square(twice - step.input("x", {4, 5}))), Own{0.1});
  save_step(step, "wrong.step");
  CHECK_THAT(user.failure({"check", "wrong.step"}), Contains("'w' differs from finite differences"));
}

TEST_CASE("a checkpoint can be fine-tuned with another optimizer and frozen layers") {
  User user;
  user.result(mlp("train") + Words{"--save", "first"});
  user.result(mlp("train") + Words{"--weights", "first", "--freeze", "fc1", "--optimizer", "adam,learning_rate=0.25",
                                   "--save", "second"});
  CHECK(values("second", "fc1.weight") == values("first", "fc1.weight"));
  CHECK(values("second", "fc2.weight") != values("first", "fc2.weight"));
  CHECK(values("second", "learning_rate") == Floats{0.25F});
}

TEST_CASE("tune reports a bad label in its data") {
  User user;
  Examples examples(7);
  examples.labels[2] = 10;
  CHECK_THAT(user.failure(mlp("tune", examples.write()) + Words{"--trials", "1"}),
             Contains("examples: 'label' is 10 at position [2]"));
}

TEST_CASE("files of format version 1 open") {
  User user;
  for (const std::string format : {"step-1", "checkpoint-1", "database-1"})
    fs::copy(HALOGRAD_SOURCE_DIR "/test/data/formats/" + format, ".");
  const json resumed = user.result({"train", "resnet.step", "--data", data_file("resnet"), "--save",
                                    "resnet.safetensors", "--resume", "--epochs", "2", "--db", "tuning.db"});
  CHECK(resumed["steps"] == 10);
  CHECK(resumed["losses"][0].get<double>() == Approx(1.82657).epsilon(1e-3));
}
