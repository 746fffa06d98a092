// Pretrained weights through the command: checkpoints of changes, adapters, rules for loading, and checks.

#include "halograd/dsl.h"
#include "test/dsl/onnx/onnx_builder.h"
#include "test/support/reference.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

namespace {

class FineTuner : public User {
public:
  static constexpr std::int64_t width = 96;

  FineTuner() {
    write_file("base.onnx", proto::two_layers(width));
    write_floats("data", {{"x", {12, width}}, {"expected", {12, 3}}});
  }

  static void write_floats(const std::string& path, const std::map<std::string, proto::Extents>& shapes) {
    std::vector<runtime::TensorToWrite> tensors;
    for (const auto& [name, shape] : shapes) {
      tensors.push_back({name, HALOGRAD_F32, shape, [](std::int64_t, std::int64_t count, std::byte* out) {
                           std::memcpy(out, proto::weights(count, 9).data(), count * sizeof(float));
                         }});
    }
    runtime::write_safetensors(path, tensors);
  }

  nlohmann::json train(const Words& flags, const std::string& model = "base.onnx") {
    return result(Words{"train", model, "--data", "data", "--loss", "mse", "--optimizer", "adam,learning_rate=0.01",
                        "--batch-size", "4"} +
                  flags);
  }

  Floats predict(const Words& flags, const std::string& model = "base.onnx") {
    result(Words{"predict", model, "--data", "data", "-o", "predicted"} + flags);
    return values("predicted", "y");
  }

  static std::set<std::string> names_in(const std::string& path) {
    std::set<std::string> names;
    for (const auto& [name, tensor] : SafetensorsFile(path).tensors) names.insert(name);
    return names;
  }
};

} // namespace

TEST_CASE("an adapter gives the same outputs from its checkpoint, from PEFT's folder and merged") {
  FineTuner user;
  user.train({"--lora", "fc1|fc2", "--lora-rank", "2", "--lora-alpha", "6", "--trainable", "fc1.bias", "--save", "run",
              "--save-weights", "light", "--save-adapter", "peft", "--export", "merged.onnx"});
  const Floats trained = user.predict({"--weights", "run"});
  CHECK(distance(trained, user.predict({})) > 0.1);
  user.result({"export", "base.onnx", "--weights", "light", "-o", "merged.safetensors"});
  for (const Floats& same : {user.predict({"--weights", "light"}), user.predict({"--weights", "peft"}),
                             user.predict({}, "merged.onnx"), user.predict({"--weights", "merged.safetensors"})})
    CHECK(distance(same, trained) < 1e-4);

  CHECK(FineTuner::names_in("run").contains("fc1.lora_A.weight.exp_avg"));
  CHECK_FALSE(FineTuner::names_in("run").contains("fc1.weight"));
  CHECK_FALSE(FineTuner::names_in("light").contains("fc1.lora_A.weight.exp_avg"));
  CHECK(FineTuner::names_in("merged.safetensors") == std::set<std::string>{"fc1.bias", "fc1.weight", "fc2.weight"});
  CHECK(SafetensorsFile("peft/adapter_model.safetensors").tensors.at("base_model.model.fc2.lora_B.weight").shape ==
        proto::Extents{3, 2});
  nlohmann::json config = nlohmann::json::parse(read_file("peft/adapter_config.json"));
  CHECK((config["r"] == 2 && config["lora_alpha"] == 6 && config["target_modules"] == nlohmann::json{"fc1", "fc2"}));
  config["use_dora"] = true;
  write_file("peft/adapter_config.json", config.dump());
  CHECK_THAT(user.failure({"predict", "base.onnx", "--data", "data", "-o", "out", "--weights", "peft"}),
             Contains("use_dora"));
}

TEST_CASE("a head goes to PEFT in PyTorch's layout, and stays with its adapter whether or not it goes on training") {
  FineTuner user;
  user.train({"--lora", "fc1", "--trainable", "fc2.weight_t", "--save-adapter", "first"});
  const std::string head = "base_model.model.fc2.weight";
  CHECK(SafetensorsFile("first/adapter_model.safetensors").tensors.at(head).shape == proto::Extents{3, 96});
  const bool freezes = GENERATE(false, true);
  user.train(Words{"--weights", "first", "--save-adapter", "second", "--save", "run"} +
             (freezes ? Words{"--freeze", "fc2"} : Words{}));
  CHECK(distance(user.predict({"--weights", "second"}), user.predict({"--weights", "run"})) < 1e-5);
  CHECK((values("first/adapter_model.safetensors", head) == values("second/adapter_model.safetensors", head)) ==
        freezes);
}

TEST_CASE("an adapter on a tied table is not exchanged with PEFT, which would apply it differently") {
  FineTuner user;
  const std::string model = HALOGRAD_SOURCE_DIR "/test/data/onnx/decoder_default";
  const Words train = Words{"train", model + ".onnx", "--data", "x=" + model + ".safetensors:0/x", "--minimize", "y"} +
                      Words{"--optimizer", "sgd", "--lora", "embed", "--save-adapter", "peft"};
  CHECK_THAT(user.failure(train), Contains("'embed' is both an embedding table and an output matrix"));
}

TEST_CASE("an adapter over another base is an error that names both") {
  FineTuner user;
  user.train({"--lora", "fc1", "--save", "run", "--save-adapter", "peft"});
  write_file("other.onnx", proto::two_layers(FineTuner::width, 5));
  for (const char* const adapter : {"run", "peft"}) {
    CHECK_THAT(user.failure({"predict", "other.onnx", "--data", "data", "-o", "out", "--weights", adapter}),
               Contains("changes to 'base.onnx' (digest") && Contains("from 'other.onnx' (digest"));
  }
  user.train({"--epochs", "0", "--save", "whole"});
  CHECK(user.predict({"--weights", "whole", "--weights", "run"}, "other.onnx") == user.predict({"--weights", "run"}));
}

TEST_CASE("a run with adapters resumes exactly, and needs its flags no more") {
  FineTuner user;
  user.train({"--lora", "fc1", "--trainable", "fc2.*", "--epochs", "2", "--save", "straight"});
  user.train({"--lora", "fc1", "--trainable", "fc2.*", "--epochs", "1", "--save", "resumed"});
  user.train({"--epochs", "2", "--save", "resumed", "--resume"});
  CHECK(user.predict({"--weights", "resumed"}) == user.predict({"--weights", "straight"}));
}

TEST_CASE("a checkpoint of changes that replaces its own base keeps that base") {
  FineTuner user;
  user.train({"--save", "run"});
  const Floats first_layer = values("run", "fc1.weight");
  user.train({"--checkpoint", "run", "--trainable", "fc2.*", "--epochs", "2", "--save", "run"});
  CHECK(values("run", "fc1.weight") == first_layer);
}

TEST_CASE("several files load as one, with names rewritten and skipped") {
  FineTuner user;
  FineTuner::write_floats("body",
                          {{"net.fc1.weight", {96, 96}}, {"net.fc1.bias", {96}}, {"net.fc2.weight_t", {96, 1000}}});
  FineTuner::write_floats("head", {{"fc2.weight_t", {96, 3}}});
  const Words predict = {"predict", "base.onnx", "--data", "data", "-o", "out", "--weights", "body"};
  CHECK_THAT(user.failure(predict), Contains("missing 'fc1.weight'"));
  CHECK_THAT(user.failure(predict + Words{"--rename", "^net[.]="}), Contains("has shape [96, 1000]"));
  CHECK_THAT(user.failure(predict + Words{"--rename", ".*=w"}), Contains("are renamed to 'w'"));
  user.train(
      {"--weights", "body", "--rename", "^net[.](.*)=$1", "--skip", "fc2.*", "--epochs", "0", "--save", "skipped"});
  CHECK(values("skipped", "fc1.weight") == values("body", "net.fc1.weight"));
  CHECK(values("skipped", "fc2.weight_t") == proto::weights(std::int64_t{96} * 3, 3));
  user.train({"--weights", "body", "--weights", "head", "--rename", "^net[.]=", "--epochs", "0", "--save", "both"});
  CHECK(values("both", "fc2.weight_t") == values("head", "fc2.weight_t"));
}

TEST_CASE("a step file takes adapters and a pattern too") {
  User user;
  const Words step = {step_file("mlp_small"), "--data", data_file("mlp"), "--weights", data_file("mlp", "weights")};
  user.result(Words{"train"} + step + Words{"--lora", "fc1", "--trainable", "fc3.bias", "--save", "run"});
  const std::set<std::string> names = FineTuner::names_in("run");
  CHECK((names.contains("fc1.lora_B.weight.momentum_buffer") && names.contains("fc3.bias") &&
         !names.contains("fc3.weight")));
  CHECK_THAT(user.failure({"predict", step[0], "--data", step[2], "--weights", "run", "-o", "out"}),
             Contains("Load its own base first"));
  user.result(Words{"predict"} + step + Words{"--weights", "run", "-o", "out"});
}

TEST_CASE("a stored checkpoint of changes opens") {
  FineTuner user;
  const std::string stored = HALOGRAD_SOURCE_DIR "/test/data/formats/checkpoint-2/";
  CHECK(distance(user.predict({"--weights", stored + "adapter.safetensors"}),
                 values(stored + "predicted.safetensors", "y")) < 1e-4);
}

TEST_CASE("write that checkpoint", "[.samples-of-changes]") {
  const std::filesystem::path folder = std::filesystem::current_path();
  FineTuner user;
  user.train({"--lora", "fc1|fc2", "--lora-rank", "2", "--save", folder / "adapter.safetensors"});
  user.result({"predict", "base.onnx", "--data", "data", "--weights", folder / "adapter.safetensors", "-o",
               folder / "predicted.safetensors"});
}

TEST_CASE("the check by samples passes right code, and finds a wrong gradient") {
  User user;
  for (const char* const name : {"resnet_small", "gpt_small", "shortlist_small"}) {
    const nlohmann::json checked = user.result({"check", step_file(name), "--method", "samples", "--entry", "train"});
    CHECK(checked["compared"] > 30);
  }
  Step step("wrong");
  const Tensor y = nn::linear(step, "fc", step.input("x", {4, 3}), 2);
  step.minimize(mean(square(custom_gradient(y, {y}, [](const Tensor& g) { return std::vector{g * 1.2}; }))), Sgd{});
  save_step(step, "wrong.step");
  CHECK_THAT(user.failure({"check", "wrong.step", "--method", "samples"}), Contains("differ from finite differences"));
}

TEST_CASE("the finetune example learns its answers, and generates them through its cache") {
  User user;
  const std::string program = HALOGRAD_BINARY_DIR "/bin/finetune";
  write_file("examples", "5 6 7 | 20 21 22 1\r\n\r\n9 8 | 30 1\r\n");
  const std::string before = user.shell("echo 5 6 7 | " + program + " generate");
  user.shell(program + " train examples adapter 600");
  CHECK(user.shell("echo 5 6 7 | " + program + " generate adapter") == "20 21 22 \n");
  CHECK(user.shell("echo 9 8 | " + program + " generate adapter") == "30 \n");
  CHECK(before != "20 21 22 \n");
  write_file("examples", "5 six | 7\n");
  CHECK_THAT(user.run({"train", "examples", "adapter"}, program.c_str()).err,
             Contains("examples:1: it must hold token ids"));
}
