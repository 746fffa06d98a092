// Starting from earlier weights, and going on with an earlier run.

#include "test/apps/trainer/line.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

namespace {

/// A safetensors file with one tensor, all of whose elements are 1.
void write_ones(const std::string& path, const std::string& name, const std::vector<std::int64_t>& shape) {
  const auto produce = [](std::int64_t, std::int64_t count, std::byte* out) {
    std::fill_n(reinterpret_cast<float*>(out), count, 1.F);
  };
  runtime::write_safetensors(path, {{name, HALOGRAD_F32, shape, produce}});
}

} // namespace

TEST_CASE_METHOD(User, "train starts a new run from --weights, and goes on from --checkpoint") {
  write_line_step(Adam{.learning_rate = 0.05}, {.schedule = schedule::cosine(100)});
  write_line_data(400);
  result(on_line("train", {"--save", "first"}));
  write_line_data(400, -1);
  result(on_line("train", {"--weights", "first", "--save", "anew"}));
  CHECK(values("anew", "out.weight")[0] < -0.5);
  CHECK(values("anew", "step") == Floats{100});
  result(on_line("train", {"--checkpoint", "first", "--save", "on"}));
  CHECK(values("on", "step") == Floats{200});
  CHECK(values("on", "out.weight") == values("first", "out.weight")); // the schedule is spent
}

TEST_CASE_METHOD(User, "a resumed run keeps the optimizer that its flags chose") {
  write_line_step(Sgd{.learning_rate = 0.05});
  write_line_data(40);
  result(on_line("train", {"--optimizer", "adam", "--epochs", "2", "--save", "whole"}));
  result(on_line("train", {"--optimizer", "adam", "--save", "parts"}));
  result(on_line("train", {"--epochs", "2", "--save", "parts", "--resume"}));
  CHECK(values("parts", "out.weight") == values("whole", "out.weight"));
}

TEST_CASE_METHOD(User, "a resumed run keeps frozen what was frozen") {
  write_line_step(Sgd{.learning_rate = 0.05});
  write_line_data(40);
  result(on_line("train", {"--freeze", "out.bias", "--save", "w"}));
  const Floats bias = values("w", "out.bias");
  result(on_line("train", {"--epochs", "2", "--save", "w", "--resume"}));
  CHECK(values("w", "out.bias") == bias);
}

TEST_CASE_METHOD(User, "validation does not count what fills up its last batch") {
  Step step("filled");
  const Tensor y = step.input("y", {8});
  step.minimize(mean(square(concat({y, -y}, 0) * step.parameter("w", {}, init::ones()))), Sgd{.learning_rate = 0});
  save_step(step, "line.step");
  write_file("line.csv", "y\n10\n1\n1\n1\n1\n1\n1\n1\n2\n3\n");
  CHECK(result(on_line("train", {"--validation", "line.csv"}))["validation"]["loss"].get<double>() == Approx(12));
}

TEST_CASE_METHOD(User, "moments that start late get their own bias correction") {
  Step step("late");
  const Tensor x = step.input("x", {1});
  step.minimize(sum(x * (step.parameter("base", {}, init::zeros()) + step.parameter("head", {}, init::zeros()))),
                Adam{.learning_rate = 1e-3});
  save_step(step, "late.step");
  std::string ones = "x\n";
  for (int i = 0; i < 3000; ++i) ones += "1\n";
  write_file("ones.csv", ones);
  const Words train = {"train", "late.step", "--data", "ones.csv"};
  result(train + Words{"--freeze", "base", "--save", "a"});
  result(train + Words{"--data_length", "30", "--checkpoint", "a", "--save", "b"});
  CHECK(values("b", "base")[0] == Approx(-0.03).epsilon(1e-3));
  CHECK(values("b", "base.step") == Floats{30});
  CHECK(values("b", "head.step") == Floats{3030});
}

TEST_CASE_METHOD(User, "predict needs trained weights, and --partial one that matches") {
  write_line_step(Sgd{});
  write_line_data(4);
  CHECK_THAT(failure(on_line("predict", {"-o", "p"})), Contains("random first value") && Contains("--weights"));
  write_ones("bias", "out.bias", {1});
  CHECK_THAT(failure(on_line("predict", {"-o", "p", "--weights", "bias", "--partial"})), Contains("'out.weight'"));
  write_ones("other", "unrelated", {3});
  CHECK_THAT(failure(on_line("train", {"--weights", "other", "--partial"})), Contains("none of its weights"));
  result(on_line("train", {"--epochs", "0", "--save", "untrained"}));
  CHECK(result(on_line("predict", {"-o", "p", "--weights", "untrained"}))["examples"] == 4);
}

TEST_CASE_METHOD(User, "weights load from shards") {
  write_line_step(Sgd{});
  write_file("line.csv", "x1,x2\n2,3\n");
  std::filesystem::create_directory("model");
  write_ones("model/1.safetensors", "out.weight", {1, 2});
  write_ones("model/2.safetensors", "out.bias", {1});
  const auto index = [](const std::string& second) {
    write_file("model/index.json",
               nlohmann::json{{"weight_map", {{"out.weight", "1.safetensors"}, {"out.bias", second}}}}.dump());
    return on_line("predict", {"--weights", "model/index.json", "-o"});
  };
  result(index("2.safetensors") + Words{"p"});
  CHECK(values("p", "p") == Floats{6});
  CHECK_THAT(failure(index("2.safetensors") + Words{"model/2.safetensors"}), Contains("would replace a shard"));
  CHECK_THAT(failure(index("3.safetensors") + Words{"p"}), Contains("model/3.safetensors"));
  CHECK_THAT(failure(index("../2.safetensors") + Words{"p"}), Contains("not a file in the index's folder"));
}

TEST_CASE_METHOD(User, "a short last batch is filled up if the step needs full ones") {
  Step step("mirrored");
  const Tensor x = step.input("x", {4, 2});
  const Tensor y = step.input("y", {4, 1});
  step.minimize(mse_loss(nn::linear(step, "out", concat({x, -x}, 0), 1), concat({y, -y}, 0)),
                Sgd{.learning_rate = 0.05});
  save_step(step, "line.step");
  write_line_data(401);
  const nlohmann::json trained = result(on_line("train", {"--validation", "line.csv"}));
  CHECK(trained["steps"] == 101);
  CHECK(trained["validation"]["loss"] < 1e-3);
}

TEST_CASE_METHOD(User, "a run that can learn nothing fails") {
  write_line_step(Sgd{}, {.accumulate = 8});
  write_line_data(12);
  CHECK_THAT(failure(on_line("train")), Contains("an update takes 8 batches"));
  write_line_step(Sgd{});
  write_line_data(12, 1e30);
  CHECK_THAT(failure(on_line("train")), Contains("step 1: ") && Contains("'loss' is not finite"));
  CHECK_THAT(failure(on_line("train", {"--skip-non-finite", "--save", "none"})),
             Contains("3 of 3 batches were skipped"));
  CHECK_FALSE(std::filesystem::exists("none"));
  write_line_step(Sgd{}, {.accumulate = 2, .skip_non_finite = true});
  write_file("line.csv", "x1,x2,y\n1,1,1\n1,1,1\n1,1,1\n1,1,1\n1,1,1e30\n");
  CHECK_THAT(failure(on_line("train")), Contains("1 of 2 batches were skipped"));
}
