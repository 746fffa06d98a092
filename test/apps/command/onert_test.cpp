// Model files on the command line, with onert_train's flags.

#include <numeric>

#include "backends/runtime/checkpoint/safetensors.h"
#include "test/apps/data/data_samples.h"
#include "test/dsl/import/model_helpers.h"
#include "test/support/user.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using nlohmann::json;
using Values = std::vector<double>;
namespace fs = std::filesystem;

namespace {

const Words raw_files = {"--load_input:raw", "x.raw", "--load_expected:raw=y.raw"};
const Words all_settings = {"--batch_size", "4", "--learning_rate",       "0.01", "--optimizer", "2",
                            "--loss",       "2", "--loss_reduction_type", "1"};

/// 42 examples, whose class is the largest of their first three features.
struct Trainer : User {
  Trainer() {
    const Floats drawn = varied(168, 1);
    x.assign(drawn.begin(), drawn.end());
    for (auto row = x.begin(); row != x.end(); row += 4) {
      labels.push_back(static_cast<double>(std::max_element(row, row + 3) - row));
      for (const double c : {0, 1, 2}) one_hot.push_back(c == labels.back() ? 1 : 0);
    }
    write_file("x.raw", raw<float>(x));
    write_file("y.raw", raw<float>(one_hot));
    write_file("plain.circle", classifier(true));
    write_file("adam.circle", classifier(true, "CIR0", adam_settings()));
  }

  json train(const std::string& model, const Words& flags = {}) {
    return result(Words{"train", model} + raw_files + flags);
  }
  std::string outputs(const std::string& model, const Words& flags = {}) {
    result(Words{"predict", model, "--data", "x.raw", "-o", "out.raw"} + flags);
    return read_file("out.raw");
  }

  Values x;
  Values labels;
  Values one_hot;
};

} // namespace

TEST_CASE_METHOD(Trainer, "a circle+ file trains with only its data, and a flag wins over it") {
  const json trained = train("adam.circle");
  const Values losses = trained["losses"];
  REQUIRE(losses.size() == 5 * std::size_t{10});
  CHECK(trained["metrics"]["loss"].get<double>() == Approx(std::reduce(losses.end() - 10, losses.end()) / 10));
  CHECK(trained["metrics"]["loss"] < 0.8 * std::reduce(losses.begin(), losses.begin() + 10) / 10);
  CHECK(trained["settings"]["learning_rate"] == json{{"value", 0.01}, {"from", "file"}});
  CHECK(trained["settings"]["epochs"] == json{{"value", 5}, {"from", "default"}});
  CHECK(train("plain.circle", all_settings)["losses"] == trained["losses"]);

  const json changed = train("adam.circle", {"--optimizer", "SGD", "--epoch", "1", "--data_length", "8"});
  CHECK(changed["losses"].size() == 2);
  CHECK(changed["settings"]["optimizer"] == json{{"value", "sgd"}, {"from", "flag"}});
  CHECK(changed["settings"]["learning_rate"] == trained["settings"]["learning_rate"]);
}

TEST_CASE_METHOD(Trainer, "each missing setting is named with its flag") {
  const std::string message = failure(Words{"train", "plain.circle", "--optimizer", "adam"} + raw_files);
  for (const char* flag : {"--batch_size", "--learning_rate", "--loss ", "--loss_reduction_type"})
    CHECK_THAT(message, Contains(flag));
  CHECK_THAT(message, !Contains("--optimizer"));
  CHECK_THAT(failure({"bench", "plain.circle", "--loss", "mse"}), Contains("--learning_rate"));
  for (const Words& flag :
       {Words{"--loss", "0"}, {"--loss_reduction_type", "3"}, {"--metric", "1"}, {"--validation_split", "2"}})
    CHECK_THAT(failure(Words{"train", "adam.circle"} + raw_files + flag, 2), Contains(flag[0]));
  CHECK_THAT(failure({"train", "adam.circle", "--load_input:raw", "x.raw"}, 2), Contains("--load_expected:raw"));
}

TEST_CASE_METHOD(Trainer, "raw training prints onert's lines") {
  const Outcome outcome = run(Words{"train", "--modelfile", "adam.circle", "--epoch", "2", "--metric", "0", "-m", "-v",
                                    "0", "--validation_split", "0.25", "--output_sizes", "[0,12]"} +
                              raw_files);
  CHECK_THAT(outcome.out,
             Catch::StartsWith("Model Filename adam.circle\n== training parameter ==\n- learning_rate        = 0.01"));
  for (const char* line :
       {R"(Epoch 2/2 - time: \d+\.\d{3}ms/step - loss: \[0\] \d\.\d{4} - categorical_accuracy: \[0\] \d\.\d{4})"
        R"( - val_loss: \[0\] \d\.\d{4} - val_categorical_accuracy: \[0\] \d\.\d{4})",
        R"(MODEL_LOAD   takes \d+\.\d{4} ms\nPREPARE      takes .*\nEXECUTE      takes .*\n- Epoch 1      takes .*)",
        R"(- PEAK         takes \d+ kb)"})
    CHECK_THAT(outcome.out, Catch::Matches(std::string(R"([\s\S]*\n)") + line + R"(\n[\s\S]*)"));
}

TEST_CASE_METHOD(Trainer, "raw samples keep their order, and only whole batches count") {
  const Words frozen = {"--num_of_trainable_ops", "0", "--epoch", "1"};
  const Values all = train("adam.circle", frozen)["losses"];
  const json split = train("adam.circle", frozen + Words{"--validation_split", "0.22"});
  CHECK(split["losses"] == Values(all.begin(), all.begin() + 8));
  CHECK(split["validation"]["loss"].get<double>() == Approx((all[8] + all[9]) / 2));

  const Words command = Words{"train", "adam.circle"} + raw_files;
  CHECK_THAT(failure(command + Words{"--validation_split", "0.05"}), Contains("3 examples are left for validation"));
  CHECK_THAT(failure(command + Words{"--batch_size", "43"}), Contains("a batch of 43"));
  CHECK_THAT(failure(command + Words{"--num_of_trainable_ops", "4"}), Contains("has 3 operators"));
  x[4 * std::size_t{17} + 2] = NAN;
  write_file("x.raw", raw<float>(x));
  CHECK_THAT(failure(Words{"train", "-m", "adam.circle"} + raw_files), Contains("x.raw: example 17 has NaN"));
  write_file("y.raw", raw<float>(labels));
  CHECK_THAT(failure(command), Contains("y.raw: it has 14 samples of 12 bytes, but x.raw has 42"));
}

TEST_CASE_METHOD(Trainer, "labels and one-hot rows serve either cross-entropy") {
  write_file("sparse.circle", classifier(false, "CIR0", sgd_settings()));
  const Values expected = train("sparse.circle", {"--loss", "2"})["losses"];
  CHECK(expected.size() == 2 * std::size_t{10});
  for (const std::string& targets : {raw<float>(one_hot), raw<std::int32_t>(labels), raw<float>(labels)}) {
    write_file("y.raw", targets);
    CHECK_THAT(train("sparse.circle")["losses"].get<Values>(), Catch::Approx(expected));
  }
  write_file("all.npz", npz({{"a", npy("<f8", "(42, 4)", x)}, {"b", npy("<i8", "(42,)", labels)}}, true));
  CHECK_THAT(result({"train", "sparse.circle", "--loss", "2", "--data", "all.npz", "--no-shuffle", "--data_length",
                     "40"})["losses"]
                 .get<Values>(),
             Catch::Approx(expected));
}

TEST_CASE_METHOD(Trainer, "an exported model computes what its checkpoint does") {
  write_file("model.tflite", classifier(true, "TFL3"));
  train("model.tflite", all_settings + Words{"--export_circle", "out.tflite", "--export_checkpoint", "saved",
                                             "--export_circleplus", "plus.tflite", "--num_of_trainable_ops", "2"});
  CHECK(read_file("out.tflite").substr(4, 4) == "TFL3");
  CHECK(outputs("out.tflite") == outputs("model.tflite", {"--checkpoint", "saved"}));
  CHECK(outputs("out.tflite") != outputs("model.tflite"));
  const runtime::SafetensorsFile saved("saved");
  CHECK((saved.tensors.contains("t4.exp_avg") && !saved.tensors.contains("t1.exp_avg")));

  CHECK(result({"settings", "out.tflite"})["settings"]["loss"].is_null());
  const json stored = result({"settings", "plus.tflite"})["settings"];
  CHECK(stored["num_of_trainable_ops"] == json{{"value", 2}, {"from", "file"}});
  CHECK(stored["epochs"]["from"] == "default");
  CHECK_THAT(failure(Words{"train", "adam.circle", "--optimizer", "rmsprop", "--export_circleplus", "no"} + raw_files),
             Contains("only plain sgd and adam") && !Contains("Epoch"));
}

TEST_CASE_METHOD(Trainer, "an exported model remembers how its data was prepared") {
  train("adam.circle", {"--divide-by", "4", "--export_circle", "out.circle", "--export_checkpoint", "saved"});
  CHECK(outputs("out.circle") == outputs("adam.circle", {"--weights", "saved"}));
  CHECK(outputs("out.circle") != outputs("out.circle", {"--divide-by", "1"}));
}

TEST_CASE_METHOD(Trainer, "a checkpoint goes on where training stopped") {
  const Values whole = train("adam.circle", {"--epoch", "2"})["losses"];
  train("adam.circle", {"--epoch", "1", "--export_checkpoint", "saved"});
  CHECK(train("adam.circle", {"--epoch", "1", "--checkpoint", "saved"})["losses"] ==
        Values(whole.begin() + 10, whole.end()));
}

TEST_CASE_METHOD(Trainer, "settings are stored in a model, and leave its outputs alone") {
  CHECK_THAT(failure({"settings", "plain.circle", "--epoch", "3"}), Contains("-o"));
  CHECK_THAT(failure({"settings", "plain.circle", "--epoch", "3", "-o", "new.circle"}), Contains("--optimizer"));
  result(Words{"settings", "plain.circle", "-o", "new.circle"} + all_settings);
  result({"settings", "new.circle", "--epoch", "3", "--optimizer", "adam,beta1=0.5", "-o", "new.circle"});
  CHECK_THAT(run({"settings", "new.circle"}).out,
             Contains("epochs               = 3 (from the file)") && Contains("adam,beta1=0.5") && Contains("0.01"));
  CHECK(outputs("new.circle") == outputs("plain.circle"));
}

TEST_CASE_METHOD(Trainer, "every command takes a model file") {
  fs::create_directories("package/metadata");
  fs::copy_file("adam.circle", "package/the model.circle+");
  write_file("package/metadata/MANIFEST", R"({"models": ["the model.circle+"]})");
  CHECK(result({"tune", "package", "--trials", "1", "--guide", "none"})["measured"] > 0);
  CHECK(result({"explain", "adam.circle"})["kernels"][0]["tuned"] == true);
  CHECK_THAT(run({"bench", "plain.circle", "--time", "10ms"}).err, Contains("for 'predict' alone"));
  result({"compile", "adam.circle", "-o", "out"});
  write_file("app.cpp", "#include \"adam.h\"\nint main() { return sizeof(Adam) == 0; }");
  CHECK(run({"-std=c++20", "-Iout", "-fsyntax-only", "app.cpp"}, "c++").status == 0);
}

TEST_CASE_METHOD(Trainer, "a run that could learn nothing fails, unless it is meant to evaluate") {
  const Words command = Words{"train", "adam.circle"} + raw_files;
  CHECK_THAT(failure(command + Words{"--num_of_trainable_ops", "1"}),
             Contains("nothing would be learned") && Contains("operator 1"));
  CHECK_THAT(failure(command + Words{"--num_of_trainable_ops", "2", "--freeze", "t4", "--freeze", "t5"}),
             Contains("frozen"));
}

TEST_CASE_METHOD(User,
                 "a checkpoint from before biases were added and weights were tied gives the outputs that it gave") {
  const std::string stored = HALOGRAD_SOURCE_DIR "/test/data/formats/checkpoint-1/twins.";
  const std::vector<ModelCase> cases = model_cases();
  write_file("twins.tflite", std::ranges::find(cases, "twins", &ModelCase::name)->bytes);
  write_file("x.csv", "1,2,-1\n");
  write_file("other.csv", "0.5,-1,2\n");
  write_file("y.csv", "1\n");
  const Words data = {"--data", "t0=x.csv", "--data", "t1=other.csv"};
  const auto output = [&](const std::string& model, const Words& flags) {
    result(Words{"predict", model, "-o", "out.raw"} + data + flags);
    float value = 0;
    read_file("out.raw").copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  };
  const Words train = Words{"train",
                            "twins.tflite",
                            "--data",
                            "expected=y.csv",
                            "--batch_size",
                            "1",
                            "--optimizer",
                            "1",
                            "--loss",
                            "1",
                            "--loss_reduction_type",
                            "1"} +
                      data;

  // Its towers were trained apart, and stay so. The release that saved it computed this from it.
  constexpr float released = 1.6526183F;
  CHECK(output("twins.tflite", {"--weights", stored + "trained.safetensors"}) == Approx(released));
  result(train +
         Words{"--learning_rate", "0", "--weights", stored + "trained.safetensors", "--export_circle", "same.tflite"});
  CHECK(output("same.tflite", {}) == Approx(released));

  // Copies that are still equal are tied, also in a step that does not know that it came from a model.
  result(train + Words{"--learning_rate", "0.1", "--weights", stored + "untrained.safetensors", "--save", "tied"});
  const runtime::SafetensorsFile tied("tied");
  CHECK((tied.tensors.contains("t2.added_bias") && !tied.tensors.contains("t2_2")));
  write_file(
      "twins.step",
      serialize(make_step(ModelFile("twins.tflite"), "twins", sgd(TrainingSettings::Loss::MeanSquaredError)).step));
  CHECK(output("twins.step", {"--weights", stored + "untrained.safetensors"}) == output("twins.tflite", {}));
  CHECK_THAT(
      failure(Words{"predict", "twins.step", "-o", "out.raw", "--weights", stored + "trained.safetensors"} + data),
      Contains("'t2_2'"));
  write_file("apart.step", serialize(make_step(ModelFile("twins.tflite", {.ties = false}), "twins",
                                               sgd(TrainingSettings::Loss::MeanSquaredError))
                                         .step));
  CHECK(output("apart.step", {"--weights", stored + "trained.safetensors"}) == Approx(released));
}
