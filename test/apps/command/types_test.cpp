// Narrow and wide types through the command: 16-bit files, frozen types, and other people's quantised models.

#include "apps/data/data_file.h"
#include "apps/examples/finetune/gguf.h"
#include "apps/examples/finetune/model.h"
#include "support/half.h"
#include "test/dsl/onnx/onnx_builder.h"
#include "test/support/reference.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

namespace {

const char* const quantized_folder = HALOGRAD_SOURCE_DIR "/test/data/quantized/";
std::string quantized_file(const char* name) { return quantized_folder + std::string(name); }

void write_weights(const std::string& path, const std::map<std::string, proto::Extents>& shapes, halograd_type type) {
  std::vector<runtime::TensorToWrite> tensors;
  for (const auto& [name, shape] : shapes) {
    tensors.push_back({name, type, shape, [type](std::int64_t, std::int64_t count, std::byte* out) {
                         const Floats all = proto::weights(count, 9);
                         std::ranges::copy(Array::of(static_cast<DType>(type), {all.begin(), all.end()}).bytes(), out);
                       }});
  }
  runtime::write_safetensors(path, tensors);
}

class NarrowUser : public User {
public:
  NarrowUser() {
    Step step("layers");
    const Tensor y = nn::linear(step, "fc", step.input("x", {4, 80}), 64, {.bias = false});
    add_lora(step, {.targets = "fc", .rank = 2});
    step.output("y", y);
    step.minimize(mse_loss(y, step.input("expected", {4, 64})), Adam{.learning_rate = 0.01});
    save_step(step, "layers.step");
    write_weights("data", {{"x", {8, 80}}, {"expected", {8, 64}}}, HALOGRAD_F32);
    write_weights("half", {{"fc.weight", {64, 80}}}, HALOGRAD_BF16);
    write_weights("full", {{"fc.weight", {64, 80}}}, HALOGRAD_F32);
  }

  Floats predict(const Words& flags, const std::string& model = "layers.step", const std::string& data = "data") {
    result(Words{"predict", model, "--data", data, "-o", "predicted"} + flags);
    return values("predicted", SafetensorsFile("predicted").tensors.begin()->first);
  }

  void train(const Words& flags) { result(Words{"train", "layers.step", "--data", "data"} + flags); }
};

} // namespace

TEST_CASE_METHOD(NarrowUser, "a 16-bit file stays 16-bit, and loses nothing") {
  train({"--weights", "half", "--save", "whole", "--save-frozen", "yes", "--save-adapter", "peft"});
  CHECK(SafetensorsFile("whole").tensors.at("fc.weight").dtype == "BF16");
  CHECK(values("whole", "fc.weight") == values("half", "fc.weight"));
  const Words trained = {"--weights", "half", "--weights", "peft"};
  CHECK(distance(predict(trained), predict(trained + Words{"--frozen-type", "f32"})) < 1e-5);
  // A later file of f32 decides the type.
  train({"--weights", "half", "--weights", "full", "--save", "later", "--save-frozen", "yes"});
  CHECK(values("later", "fc.weight") == values("full", "fc.weight"));

  result({"compile", "layers.step", "--weights", "half", "--single-threaded", "-o", "out"});
  write_file("app.cpp", R"(#include "layers.h"
    #include <cstdio>
    int main() try {
      Layers model;
      model.load("whole");
      std::printf("%g ", model.get("fc.weight")[7]);
      model.load("full");
    } catch (const std::exception& error) { std::puts(error.what()); })");
  const std::string said = shell("c++ -std=c++20 $CXXFLAGS -Iout app.cpp out/liblayers.a -o app && ./app");
  CHECK(std::stof(said) == Approx(values("half", "fc.weight")[7]));
  CHECK_THAT(said, Contains("'fc.weight' is stored as bf16") && Contains("--frozen-type f32"));
}

TEST_CASE_METHOD(NarrowUser, "an adapter moves between frozen types, but not to another base") {
  train({"--weights", "full", "--frozen-type", "int4", "--save", "run", "--optimizer-state", "int8"});
  const Floats exact = predict({"--weights", "full", "--weights", "run"});
  const double length = distance(exact, Floats(exact.size()));
  for (const auto& [type, most] : {std::pair("f16", 1e-3), std::pair("int8", 1e-2), std::pair("int4", 0.15)}) {
    const double error = distance(predict({"--weights", "full", "--weights", "run", "--frozen-type", type}), exact);
    CHECK((error < most * length && error > most * length / 30));
  }
  CHECK_THAT(
      failure({"predict", "layers.step", "--data", "data", "-o", "out", "--weights", "half", "--weights", "run"}),
      Contains("'fc.weight' differs"));
  CHECK(result({"check", "layers.step", "--weights", "full", "--frozen-type", "int4"})["compared"] > 5);
  result({"tune", "layers.step", "--weights", "full", "--frozen-type", "int4", "--precision", "bf16", "--trials", "2"});
}

TEST_CASE_METHOD(NarrowUser,
                 "quantised ONNX and TensorFlow Lite models give their own runtimes' results, and take adapters") {
  const auto [file, layer] =
      GENERATE(std::pair("model.onnx", "four|by_column"), std::pair("model.tflite", "DEQUANTIZE_0"));
  const std::string results = quantized_file("results.safetensors");
  const Floats expected = values(results, std::string(file).substr(6));
  const Floats x = values(results, "x");
  const auto copy = [](const Floats& all) {
    return [all](std::int64_t, std::int64_t count, std::byte* out) { std::memcpy(out, all.data(), 4 * count); };
  };
  const std::int64_t outputs = std::ssize(expected) / 3;
  runtime::write_safetensors("x", {{"x", HALOGRAD_F32, {3, 80}, copy(x)}});
  runtime::write_safetensors("y", {{"expected", HALOGRAD_F32, {3, outputs}, copy(Floats(3 * outputs))}});
  CHECK_THAT(predict({}, quantized_file(file), "x"), Catch::Approx(expected).margin(1e-4));

  const Words training = {"train",
                          quantized_file(file),
                          "--data",
                          "x",
                          "--data",
                          "y",
                          "--batch-size",
                          "3",
                          "--loss",
                          "mse",
                          "--loss_reduction_type",
                          "sum_over_batch_size",
                          "--optimizer",
                          "adam,learning_rate=0.01",
                          "--epochs",
                          "5"};
  result(training + Words{"--lora", layer, "--save-adapter", "peft"});
  const Floats zeros(expected.size());
  CHECK(distance(predict({"--weights", "peft"}, quantized_file(file), "x"), zeros) < 0.999 * distance(expected, zeros));
  CHECK_THAT(failure({"export", quantized_file(file), "--weights", "peft", "-o", file}), Contains("cannot be merged"));
  // Without adapters the biases train, and the quantised and sparse matrices stay as they are.
  result(training + Words{"--save", "run", "--export", file});
  CHECK(distance(predict({}, file, "x"), predict({"--weights", "run"}, quantized_file(file), "x")) < 1e-4);
  CHECK(std::filesystem::file_size(file) < std::filesystem::file_size(quantized_file(file)) + 1000);
}

TEST_CASE_METHOD(NarrowUser, "a resumed run keeps its frozen type and its optimizer state's") {
  const Words types = {"--frozen-type", "int4", "--optimizer-state", "int8"};
  train(types + Words{"--weights", "full", "--epochs", "2", "--save", "whole"});
  train(types + Words{"--weights", "full", "--epochs", "1", "--save", "parts"});
  train({"--weights", "full", "--epochs", "2", "--save", "parts", "--resume"});
  CHECK(values("parts", "fc.lora_B.weight") == values("whole", "fc.lora_B.weight"));
}

TEST_CASE_METHOD(NarrowUser, "an exported model has the rounded weights that it was trained with") {
  write_file("model.onnx", proto::two_layers(80));
  write_weights("x", {{"x", {8, 80}}}, HALOGRAD_F32);
  write_weights("y", {{"expected", {8, 3}}}, HALOGRAD_F32);
  const Words frozen = {"--frozen-type", "int4", "--freeze", "fc1"};
  result(Words{"train", "model.onnx", "--data", "x", "--data", "y", "--batch-size", "8", "--loss", "mse"} + frozen +
         Words{"--optimizer", "sgd,learning_rate=0.01", "--save", "run", "--export", "out.onnx"});
  CHECK(distance(predict({}, "out.onnx", "x"),
                 predict({"--frozen-type", "int4", "--weights", "run"}, "model.onnx", "x")) < 1e-4);
}

TEST_CASE_METHOD(User, "each of GGUF's types gives the values of llama.cpp's own package") {
  const finetune::Gguf file(quantized_file("types.gguf"));
  Step step("types");
  for (const auto& [name, tensor] : file.tensors) step.output(name, step.parameter(name, {2, 512}, {}));
  const finetune::Config config(HALOGRAD_SOURCE_DIR "/apps/examples/finetune/tiny/config.json");
  take_weights(step, file, config);
  const Arrays got = Interpreter(deserialize(serialize(step)).program()).run("predict");
  CHECK(got.size() == 11);
  for (const auto& [name, array] : got) {
    CAPTURE(name);
    const std::vector<double> own = array.values();
    CHECK_THAT(Floats(own.begin(), own.end()),
               Catch::Approx(values(quantized_file("results.safetensors"), name)).epsilon(1e-5));
  }
  const std::string bytes = read_file(quantized_file("types.gguf"));
  for (const std::size_t size : {std::size_t{2}, std::size_t{100}, bytes.size() - 100}) {
    write_file("short.gguf", bytes.substr(0, size));
    CHECK_THROWS_WITH(take_weights(step, finetune::Gguf("short.gguf"), config),
                      Contains(size < 4 ? "not a GGUF" : "truncated"));
  }
}

TEST_CASE_METHOD(User, "a step in f64 trains from a table, is checked and resumes") {
  Step step("wide");
  const Tensor y = nn::linear(step, "fit", step.input("x", {3, 1}, f64), 1);
  step.minimize(mse_loss(y, step.input("y", {3, 1}, f64)), Lbfgs{});
  save_step(step, "wide.step");
  write_file("data.csv", "x,y\n0,1.0000000001\n1,3.0000000001\n2,5.0000000001\n");
  result({"train", "wide.step", "--data", "data.csv", "--epochs", "3", "--save", "run"});
  result({"train", "wide.step", "--data", "data.csv", "--epochs", "30", "--save", "run", "--resume"});
  const SafetensorsFile saved("run");
  double bias = 0;
  saved.read(saved.tensors.at("fit.bias"), 0, 1, HALOGRAD_F64, reinterpret_cast<std::byte*>(&bias));
  CHECK(std::abs(bias - 1.0000000001) < 1e-13);
  CHECK(result({"check", "wide.step", "--method", GENERATE("interpreter", "samples")})["compared"] > 5);
}

TEST_CASE_METHOD(User, "the stored step of format 5 opens") {
  const Step step = load_step(HALOGRAD_SOURCE_DIR "/test/data/formats/step-5/narrow.step");
  CHECK(step.program().narrow_parameters.at(0).type == FrozenType::Int4);
  CHECK(step.tensor("last.weight.exp_avg").type() == bf16);
  CHECK(result({"check", HALOGRAD_SOURCE_DIR "/test/data/formats/step-5/narrow.step"})["compared"] > 5);
}

TEST_CASE_METHOD(User, "predict writes each of NumPy's types") {
  const auto [type, name] = GENERATE(std::pair(boolean, "BOOL"), std::pair(i8, "I8"), std::pair(u32, "U32"),
                                     std::pair(f16, "F16"), std::pair(f64, "F64"));
  Step step("cast");
  step.output("y", cast(step.input("x", {1, 2}), type));
  save_step(step, "cast.step");
  write_file("x.csv", "1,0\n");
  result({"predict", "cast.step", "--data", "x.csv", "-o", "y.npy"});
  const data::FileArray written = data::read_data_file("y.npy", {}).arrays.at(0);
  Floats y(2);
  written.read(0, 2, f32, y.data());
  CHECK((written.dtype == name && y == Floats{1, 0}));
}
