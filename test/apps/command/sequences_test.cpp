// The commands on steps with loops and named axes, and `inspect`.

#include "apps/data/data_file.h"
#include "halograd/dsl.h"
#include "halograd/interpreter.h"
#include "test/support/reference.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using nlohmann::json;

namespace {

using Tensors = std::vector<Tensor>;

void write_array(const std::string& path, DType type, const data::Extents& shape,
                 const std::function<double(int)>& element) {
  std::vector<double> all(runtime::element_count(shape));
  for (int i = 0; i < std::ssize(all); ++i) all[i] = element(i);
  const std::vector<std::byte> bytes = Array::of(type, all).bytes();
  write_file(path, data::npy_header(type, shape).append(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

/// Ten sequences of that length, as x.npy, y.npy and n.npy.
Words write_sequences(int length, int targets_length = 0) {
  write_array("x.npy", f32, {10, length, 2}, [](int i) { return std::sin(i); });
  write_array("y.npy", f32, {10, targets_length > 0 ? targets_length : length}, [](int i) { return std::cos(2 * i); });
  write_array("n.npy", i32, {10}, [&](int i) { return 1 + i % length; });
  return {"--data", "x.npy", "--data", "y.npy", "--data", "n.npy"};
}

void write_tagger(const std::string& path, std::int64_t length, bool is_named) {
  Step step("tagger");
  const Dim time = is_named ? step.axis("time", length) : Dim(length);
  const Tensor x = step.input("x", {4, time, 2});
  const Tensor y = nn::linear(step, "out", nn::lstm(step, "lstm", x, 3, {.lengths = step.input("n", {4}, i32)}), 1);
  step.output("p", y);
  step.minimize(mse_loss(y, step.input("y", {4, time, 1})), Adam{});
  save_step(step, path);
}

} // namespace

TEST_CASE_METHOD(User, "data files give named axes their lengths") {
  write_tagger("named.step", 40, true);
  write_tagger("fixed.step", 6, false);
  const Words data = write_sequences(6);
  std::vector<std::vector<double>> losses;
  for (const std::string name : {"named", "fixed"}) {
    losses.push_back(result(Words{"train", name + ".step", "--save", name} + data)["losses"]);
    result(Words{"predict", name + ".step", "--weights", name, "-o", name + ".out"} + data);
  }
  CHECK_THAT(losses[0], Catch::Approx(losses[1]).epsilon(1e-5));
  CHECK(SafetensorsFile("named.out").tensors.at("p").shape == data::Extents{10, 6, 1});
  CHECK_THAT(values("named.out", "p"), Catch::Approx(values("fixed.out", "p")).margin(1e-5));

  const Words train = {"train", "named.step"};
  CHECK_THAT(failure(train + data + Words{"--length", "time=5"}), Contains("[examples, 5, 2]"));
  CHECK_THAT(failure(train + data + Words{"--length", "tim=5"}), Contains("its named axes are [time]"));
  CHECK_THAT(failure(train + write_sequences(41)),
             Contains("x.npy: it has a length of 41 on the axis 'time', and the step takes up to 40"));
  CHECK_THAT(failure(train + write_sequences(6, 7)),
             Contains("y.npy: it has a length of 7 on the axis 'time', but x.npy has 6"));
}

TEST_CASE_METHOD(User, "loops are checked, explained and tuned on made-up data") {
  write_tagger("tagger.step", 40, true);
  CHECK(result({"check", "tagger.step", "--length", "time=5"})["compared"] > 10);
  CHECK(result({"bench", "tagger.step", "--time", "10ms", "--length", "time=9"})["steps"] >= 10);
  CHECK_THAT(run({"explain", "tagger.step", "--report", "report.html", "--time", "10ms"}).out,
             Contains("a loop of up to 40 steps, last first,"));
  result({"tune", "tagger.step", "--trials", "2"});
  const json kernels = result({"explain", "tagger.step"})["kernels"];
  CHECK(std::ranges::any_of(kernels, [](const json& kernel) { return kernel.contains("steps") && kernel["tuned"]; }));
}

TEST_CASE_METHOD(User, "the stored steps of formats 3 and 4 open") {
  const std::string stored = HALOGRAD_SOURCE_DIR "/test/data/formats/";
  CHECK(result({"check", stored + "step-3/tiny.step"})["compared"] > 10);
  write_tagger("tagger.step", 40, true);
  const Words data = write_sequences(6);
  const std::vector<double> losses = result(Words{"train", stored + "step-4/tagger.step"} + data)["losses"];
  const std::vector<double> expected = result(Words{"train", "tagger.step"} + data)["losses"];
  CHECK_THAT(losses, Catch::Approx(expected).epsilon(1e-5));
}

TEST_CASE_METHOD(User, "inspect writes the values and gradients that a training step has") {
  Step step("look");
  const Tensor x = step.input("x", {4, step.axis("time", 9), 2});
  const auto body = [&](const Tensors& state, const Tensors& now) {
    return Scanned{{named(state[0] + now[0], "running")}, {}};
  };
  const Tensor total = scan({zeros({x.dim(0), 2})}, {x}, body, {.axis = 1}).carries[0];
  const int line = __LINE__ + 1;
  const Tensor doubled = 2 * total;
  step.minimize(sum(nn::linear(step, "out", doubled, 1)), Sgd{.learning_rate = 1});
  save_step(step, "look.step");
  write_array("x.npy", f32, {6, 3, 2}, [](int i) { return i; });
  const std::string place = "sequences_test.cpp:" + std::to_string(line);
  const Words look = {"inspect", "look.step", "--data", "x.npy", "--batch", "1"};
  result(look + Words{"--tensor", "running", "--tensor", "out.weight.grad", "--tensor", place, "-o", "seen"});
  CHECK(SafetensorsFile("seen").tensors.size() == 3);
  CHECK(SafetensorsFile("seen").tensors.at("running").shape == data::Extents{3, 2, 2});
  CHECK(values("seen", "running") == Floats{24, 25, 30, 31, 50, 52, 62, 64, 78, 81, 96, 99});
  CHECK(values("seen", place) == Floats{156, 162, 192, 198});
  CHECK(values("seen", "out.weight.grad") == Floats{348, 360});

  const json all = result(look);
  CHECK(all["not_finite"].is_null());
  std::vector<std::string> names;
  for (const json& tensor : all["tensors"]) names.push_back(tensor["name"]);
  CHECK(names == Words{"running", "out", "loss", "out.weight.grad", "out.bias.grad"});
  CHECK_THAT(failure(look + Words{"--tensor", "nothing"}), Contains("no tensor 'nothing'"));
}

TEST_CASE_METHOD(User, "inspect names the first tensor that is not finite, and passes over a mask") {
  Step step("diverging");
  const Tensor given = step.input("x", {2, 5, 1});
  const Tensor x = given + 1e-3 * nn::linear(step, "fc", attention(given, given, given, {.causal = true}), 1);
  const int line = __LINE__ + 2;
  const auto body = [&](const Tensors& state, const Tensors& now) {
    const Tensor root = sqrt(now[0] + 1e-3 * state[0]);
    return Scanned{{state[0] + root}, {}};
  };
  const Tensor total = scan({zeros({x.dim(0), 1})}, {x}, body, {.axis = 1}).carries[0];
  const Tensor steep = sqrt(relu(pick(given, 1, 0) - 5) * step.parameter("gain", {}, init::ones()) +
                            step.parameter("shift", {}, init::zeros()));
  step.minimize(mean(total + steep), Sgd{});
  save_step(step, "diverging.step");
  const auto cause = [&](int position, double value) {
    write_array("x.npy", f32, {6, 5, 1}, [&](int i) { return i == position ? value : 6; });
    const json found = result({"inspect", "diverging.step", "--data", "x.npy", "--search"});
    CHECK(found["batch"] == position / 10);
    return found["not_finite"];
  };
  const json negative = cause(13, -4);
  CHECK_THAT(negative["source"], Contains("sequences_test.cpp:" + std::to_string(line) + ": sqrt"));
  CHECK(negative["step"] == 3);
  CHECK(cause(21, NAN)["source"] == "the input 'x'");
  CHECK_THAT(cause(0, 1)["source"], Contains(std::to_string(line + 4) + ": sqrt, backward"));
}

TEST_CASE_METHOD(User, "a step with dropout and a batch of 32 takes another batch size") {
  Step step("dropping");
  step.minimize(mean(nn::dropout(step, nn::linear(step, "fc", step.input("x", {32, 2}), 3), 0.5)), Sgd{});
  CHECK(deserialize(serialize(step), {.batch = 8}).program().entry("train").batch == 8);
}
