// Models as exporters write them, against onnxruntime's results, and what a user does with them.

#include "test/dsl/onnx/onnx_builder.h"
#include "test/support/compiled.h"
#include "test/support/reference.h"

#include <fmt/format.h>

using namespace halograd;
using namespace halograd::test;
using namespace halograd::test::proto;
using Catch::Contains;
using testing::Compiled;
using testing::require_close;

namespace {

OnnxModel written(const std::string& bytes) {
  write_file("model.onnx", bytes);
  return OnnxModel("model.onnx");
}

Step predicting(const OnnxModel& model, const OnnxStepOptions& options = {}, std::int64_t batch = 3) {
  return make_step(model, "model", {.batch_size = batch}, {}, options).step;
}

Array reals(const std::vector<double>& values) { return Array::of(f32, values); }

std::vector<double> predicted(const Step& step, const Arrays& inputs, const std::string& output = "y") {
  return Interpreter(step.program()).run("predict", inputs).at(output).values();
}

std::set<std::string> trained_names(const Step& step) {
  std::set<std::string> names;
  for (const Tensor& parameter : step.trainable_parameters()) names.insert(parameter.node()->variable->name);
  return names;
}

std::string recorded(const std::string& name) { return HALOGRAD_SOURCE_DIR "/test/data/onnx/" + name; }

/// Compares every output of every recorded run.
void require_recorded(const std::string& name, const Step& step, const std::function<Arrays(const Arrays&)>& run) {
  const std::string path = recorded(name + ".safetensors");
  const SafetensorsFile file(path);
  const ir::EntryPoint entry = step.program().entry("predict");
  for (int number = 0; number < std::stoi(file.metadata.at("runs")); ++number) {
    const auto stored = [&](const std::string& key) {
      const Floats all = values(path, fmt::format("{}/{}", number, key));
      return std::vector<double>(all.begin(), all.end());
    };
    const Arrays outputs =
        run({{"x", Array::of(entry.inputs[0]->type, stored("x"))},
             {"time", Array::of(i32, {static_cast<double>(file.tensors.at(fmt::format("{}/x", number)).shape[1])})}});
    REQUIRE(outputs.size() == entry.outputs.size());
    for (const auto& [output, got] : outputs) {
      CAPTURE(number, output);
      require_close(got.values(), stored(output), 1e-4);
    }
  }
}

} // namespace

TEST_CASE("an exported ONNX model predicts as onnxruntime does at every length, and trains just its parameters") {
  const std::string name =
      GENERATE("decoder_default", "decoder_legacy", "images_default", "images_legacy", "recurrent_legacy");
  CAPTURE(name);
  const OnnxModel model(recorded(name + ".onnx"));
  OnnxStepOptions options;
  if (!name.starts_with("images")) options.capacities["time"] = 9;
  const Step step =
      make_step(model, "model", {.batch_size = 3, .optimizer = OptimizerSettings{"sgd"}}, {}, {"y", options.capacities})
          .step;
  Compiled compiled(step, name.ends_with("legacy") ? 5 : 0);
  require_recorded(name, step, [&](const Arrays& inputs) { return compiled.run("predict", inputs); });
  testing::require_agreement(step, compiled);

  std::int64_t trained = 0;
  for (const Tensor& parameter : step.trainable_parameters()) trained += element_count(parameter.shape());
  CAPTURE(trained_names(step));
  CHECK(trained == std::stoll(SafetensorsFile(recorded(name + ".safetensors")).metadata.at("trained")));
}

TEST_CASE("each ONNX operator computes what onnxruntime does") {
  const Step step = predicting(OnnxModel(recorded("operators.onnx")), {}, 2);
  require_recorded("operators", step,
                   [&](const Arrays& inputs) { return Interpreter(step.program()).run("predict", inputs); });
}

TEST_CASE("the ONNX operators' generated code does too", "[slow]") {
  const Step step = predicting(OnnxModel(recorded("operators.onnx")), {}, 2);
  Compiled compiled(step, 3);
  require_recorded("operators", step, [&](const Arrays& inputs) { return compiled.run("predict", inputs); });
}

TEST_CASE("anonymous and merged ONNX weights get their layers' names, and go back into the file") {
  const User user;
  const std::string name = GENERATE("decoder_default", "decoder_legacy");
  const OnnxModel model(recorded(name + ".onnx"));
  const Step step = predicting(model, {.capacities = {{"time", 4}}});
  for (const char* wanted : {"embed.weight", "qkv.weight_t", "norm.weight", "norm.bias", "last.weight", "last.bias"})
    CHECK(trained_names(step).contains(wanted));

  Interpreter changed(step.program());
  model.save("changed.onnx",
             [&](const std::string& weight) {
               if (!trained_names(step).contains(weight)) return std::vector<float>();
               const std::vector<float> fresh =
                   weights(element_count(step.tensor(weight).shape()), weight.size() + weight[0]);
               changed.variables.at(weight) = reals({fresh.begin(), fresh.end()});
               return fresh;
             },
             {{"key", "text"}});
  const OnnxModel again("changed.onnx");
  const Arrays inputs = {{"x", Array::of(i64, {1, 5, 10, 0})}};
  require_close(predicted(predicting(again, {.capacities = {{"time", 4}}}), inputs),
                changed.run("predict", inputs).at("y").values());
  CHECK(again.note("key") == "text");
}

TEST_CASE("an ONNX initializer that is used twice, and listed as an input, is one parameter") {
  const User user;
  const Step step =
      predicting(written(model(input("x", {"n", "2"}) + input("w", {"2", "2"}) + floats("w", {2, 2}, {1, 2, 3, 4}) +
                               node("MatMul", {"x", "w"}, {"a"}) + node("Transpose", {"w"}, {"t"}) +
                               node("MatMul", {"a", "t"}, {"y"}) + output("y"))));
  CHECK(trained_names(step) == std::set<std::string>{"w"});
  CHECK(predicted(step, {{"x", reals({1, 0})}}) == std::vector<double>{5, 11});
}

TEST_CASE("a pattern chooses ONNX initializers by either name, scalars too") {
  const User user;
  Step step("step");
  nn::imported(step, "", written(two_layers()), {.trainable = GENERATE("onnx::MatMul_7", "fc2.*")});
  CHECK(trained_names(step) == std::set<std::string>{"fc2.weight_t"});
  const OnnxModel scaled = written(
      model(input("x", {"n", "2"}) + floats("scale", {}, {3}) + node("Mul", {"x", "scale"}, {"y"}) + output("y")));
  nn::imported(step, "fixed", scaled);
  nn::imported(step, "learned", scaled, {.trainable = "scale"});
  CHECK(trained_names(step) == std::set<std::string>{"fc2.weight_t", "learned.scale"});
  CHECK_THROWS_WITH(nn::imported(step, "", scaled, {.trainable = "weight"}),
                    Contains("no float initializer's whole name matches"));
}

TEST_CASE("an imported ONNX model is a function whose inner values have names, and which takes a user's operator") {
  const User user;
  const std::string graph = input("x", {"n", "2"}) + floats("w", {2, 2}, {1, 2, 3, 4}) +
                            node("MatMul", {"x", "w"}, {"inner"}) +
                            node("Times", {"inner"}, {"y"}, in_domain("own") + attribute("by", 10)) + output("y");
  const OnnxModel file = written(model(graph));
  Step step("step");
  const Tensor x = step.input("x", {2, 2});
  const OnnxValues plain = nn::imported(step, "plain", file)({{"x", x}});
  step.output("inner", plain["inner"]);
  CHECK_THROWS_WITH(plain["y"], Contains("operators: own.Times"));
  CHECK_THROWS_WITH(plain["inn"], Contains("no value 'inn'") && Contains("inner"));
  const auto times = [](const OnnxNode& node) { return std::vector{node.input(0) * node.integer("by")}; };
  const ImportedModel own = nn::imported(step, "own", file, {.operators = {{"Times", times}}});
  step.output("y", own(own(x)));
  step.output("replaced", own({{"inner", x}})["y"]);
  CHECK_THROWS_WITH(own(step.input("wide", {2, 3})), Contains("takes f32 [n, 2], and not f32 [2, 3]"));
  const Arrays got = Interpreter(step.program()).run("predict", {{"x", reals({1, 0})}});
  CHECK(got.at("inner").values() == std::vector<double>{1, 2});
  CHECK(got.at("y").values() == std::vector<double>{700, 1000});
  CHECK(got.at("replaced").values() == std::vector<double>{10, 0});
}

TEST_CASE("an ONNX model for one example takes batches, and one for a fixed batch takes only full ones") {
  const User user;
  const auto centring = [&](const char* batch) {
    return written(model(input("x", {batch, "2"}) + node("ReduceMean", {"x"}, {"mean"}) +
                         node("Sub", {"x", "mean"}, {"y"}) + output("y")));
  };
  const Arrays two = {{"x", reals({1, 3, 10, 20})}};
  CHECK(predicted(predicting(centring("1")), two) == std::vector<double>{-1, 1, -5, 5});
  CHECK_THROWS_WITH(predicted(predicting(centring("3")), two),
                    Contains("the number of examples, which the model's file fixes, is 2, and must be 3"));
  CHECK_THROWS_WITH(predicting(centring("2")), Contains("exported for batches of 2"));
}

TEST_CASE("an ONNX length may come from a division that rounds towards zero") {
  const User user;
  const std::string graph =
      input("x", {"n", "time"}) + integers("one", {}, {1}) + integers("zero", {}, {0}) + integers("five", {}, {5}) +
      integers("three", {}, {3}) + node("Shape", {"x"}, {"shape"}) + node("Gather", {"shape", "one"}, {"length"}) +
      node("Sub", {"length", "five"}, {"rest"}) + node("Div", {"rest", "three"}, {"count"}) +
      node("Range", {"zero", "count", "one"}, {"all"}) + node("ReduceSum", {"all"}, {"total"}) +
      node("Cast", {"total"}, {"real"}, attribute("to", 1)) + node("Add", {"x", "real"}, {"y"}) + output("y");
  const Step step = predicting(written(model(graph)), {.capacities = {{"time", 20}}}, 1);
  CHECK(predicted(step, {{"x", reals(std::vector<double>(15))}, {"time", Array::of(i32, {15})}}).at(0) == 0 + 1 + 2);
}

TEST_CASE("biases of zeros that PyTorch's exporter left out train, and go back into the file") {
  const User user;
  std::string signature;
  for (const char* name : {"a.weight", "a.bias", "b.weight", "b.bias", "c.weight"})
    signature += fmt::format("p: PARAMETER target='{}'\n", name);
  const OnnxModel file =
      written(model(input("x", {"n", "2"}) + floats("a.weight", {3, 2}, weights(6)) +
                    floats("val_1", {3, 2}, weights(6, 2)) + floats("c.weight", {2, 2}, weights(4, 3)) +
                    node("Gemm", {"x", "a.weight"}, {"h"}, attribute("transB", 1) + named_as("/a/Gemm")) +
                    node("MatMul", {"h", "val_1"}, {"g"}, named_as("/b/MatMul")) +
                    node("Gemm", {"g", "c.weight"}, {"y"}, named_as("/c/Gemm")) + output("y") +
                    entry(16, "pkg.torch.export.ExportedProgram.graph_signature", signature)));
  const Step step = predicting(file);
  CHECK(trained_names(step) == std::set<std::string>{"a.bias", "a.weight", "b.bias", "b.weight_t", "c.weight"});
  const std::map<std::string, std::vector<float>> biases = {{"a.bias", {1, 2, 3}}, {"b.bias", {4, 5}}};
  file.save("changed.onnx",
            [&](const std::string& name) { return biases.contains(name) ? biases.at(name) : std::vector<float>(); });
  Interpreter changed(step.program());
  for (const auto& [name, bias] : biases) changed.variables.at(name) = reals({bias.begin(), bias.end()});
  const Arrays inputs = {{"x", reals({1, -1})}};
  const Step again = predicting(OnnxModel("changed.onnx"));
  require_close(predicted(again, inputs), changed.run("predict", inputs).at("y").values());
  CHECK(trained_names(again) == trained_names(step));
}

TEST_CASE("ONNX's If, Loop and Scan") {
  const User user;
  const std::string x = input("x", {"1", "3"}) + integers("zero", {1}, {0}) + integers("one", {1}, {1}) +
                        floats("ten", {}, {10}) + output("y");
  const std::string turn = input("i", {}, int64) + input("go", {}, truth) + input("s", {"1", "3"});
  const std::string doubling = turn + node("Add", {"s", "s"}, {"t"});
  const auto run = [&](const std::string& graph, const std::vector<double>& given, std::int64_t most_turns = 0) {
    const Step step = predicting(written(model(x + graph)), {.import = {.most_turns = most_turns}}, 1);
    std::vector<double> result = predicted(step, {{"x", reals(given)}});
    require_close(Compiled(step).run("predict", {{"x", reals(given)}}).at("y").values(), result);
    return result;
  };
  using Doubles = std::vector<double>;

  SECTION("the data chooses a branch") {
    const std::string graph =
        node("ReduceSum", {"x"}, {"sum"}) + node("Less", {"sum", "ten"}, {"c"}) +
        node("If", {"c"}, {"y"},
             subgraph("then_branch", node("Neg", {"x"}, {"a"}) + output("a")) + subgraph("else_branch", output("x")));
    CHECK(run(graph, {1, 2, 3}) == Doubles{-1, -2, -3});
    CHECK(run(graph, {10, 2, 3}) == Doubles{10, 2, 3});
  }
  SECTION("a counted loop slices by its turn, and stacks") {
    const std::string body = turn + node("Unsqueeze", {"i", "zero"}, {"from"}) + node("Add", {"from", "one"}, {"to"}) +
                             node("Slice", {"x", "from", "to", "one"}, {"part"}) + node("Mul", {"s", "part"}, {"t"}) +
                             output("go") + output("t") + output("t");
    CHECK(run(integers("n", {}, {2}) + node("Loop", {"n", "", "x"}, {"last", "y"}, subgraph("body", body)),
              {2, 3, 4}) == Doubles{4, 6, 8, 12, 18, 24});
  }
  SECTION("a while loop needs a bound, and fails past it") {
    const std::string body = doubling + node("ReduceMax", {"t"}, {"top"}) + node("Less", {"top", "ten"}, {"more"}) +
                             output("more") + output("t");
    const std::string graph =
        node("Less", {"zero", "one"}, {"start"}) + node("Loop", {"", "start", "x"}, {"y"}, subgraph("body", body));
    CHECK_THROWS_WITH(run(graph, {1, 2, 3}), Contains("--most-turns"));
    CHECK(run(graph, {1, 2, 3}, 4) == Doubles{4, 8, 12});
    CHECK(run(graph, {0, 0, 1}, 4) == Doubles{0, 0, 16});
    CHECK_THROWS_WITH(run(graph, {0, 0, 0.5}, 4), Contains("the number of turns"));
  }
  SECTION("a loop whose carry grows is written out") {
    const std::string body =
        turn + node("Concat", {"s", "x"}, {"t"}, attribute("axis", 1)) + output("go") + output("t");
    CHECK(run(integers("n", {}, {2}) + node("Loop", {"n", "", "x"}, {"y"}, subgraph("body", body)), {1, 2, 3}) ==
          Doubles{1, 2, 3, 1, 2, 3, 1, 2, 3});
  }
  SECTION("a scan backwards along the second axis") {
    const std::string body =
        input("s", {"1"}) + input("e", {"1"}) + node("Add", {"s", "e"}, {"t"}) + output("t") + output("t");
    const std::string settings =
        attribute("num_scan_inputs", 1) + attribute("scan_input_axes", 1) + attribute("scan_input_directions", 1);
    CHECK(run(floats("first", {1}, {100}) +
                  node("Scan", {"first", "x"}, {"last", "y"}, subgraph("body", body) + settings),
              {1, 2, 3}) == Doubles{103, 105, 106});
  }
}

TEST_CASE("ONNX functions are written out, with their attributes and defaults") {
  const User user;
  const std::string by_reference = field(5, field(1, "axis") + field(21, "along"));
  const std::string function = field(25, field(1, "Twice") + field(10, "own") + field(4, "a") + field(5, "b") +
                                             field(11, field(1, "along") + number_field(3, 0)) +
                                             field(7, node_message("Concat", {"a", "a"}, {"b"}, by_reference)));
  const std::string graph = input("x", {"1", "2"}) + node("Twice", {"wide"}, {"y"}, in_domain("own")) +
                            node("Twice", {"x"}, {"wide"}, in_domain("own") + attribute("along", 1)) + output("y");
  CHECK(predicting(written(model(graph, 20, function)), {}, 1).program().entry("predict").outputs[0].value->shape ==
        Shape{2, 4});
}

TEST_CASE("external ONNX data and 16-bit weights are read, and written again") {
  const User user;
  write_file("weights.bin", "pads" + bytes_of<float>({1, 2, 3, 4}));
  const std::string halves = field(5, tensor("b", half, {2}, number_field(5, 0x3C00) + number_field(5, 0x7BFF)));
  const OnnxModel file = written(model(input("x", {"n", "2"}) + external("w", {2, 2}, "weights.bin", 4) + halves +
                                       node("Gemm", {"x", "w", "b"}, {"y"}) + output("y")));
  const Arrays inputs = {{"x", reals({0, 1})}};
  CHECK(predicted(predicting(file), inputs) == std::vector<double>{4, 65508});
  file.save("other.onnx", [](const std::string& name) {
    return name == "b" ? std::vector<float>{0.5F, 2049} : std::vector<float>();
  });

  CHECK_THROWS_WITH(
      file.save("third.onnx", [](const std::string& name) { return std::vector<float>(name == "b" ? 2 : 0, 1e6); }),
      Contains("does not fit f16"));
  std::filesystem::remove("weights.bin");
  CHECK(predicted(predicting(OnnxModel("other.onnx")), inputs) == std::vector<double>{3.5, 2052});
}

TEST_CASE("an unsupported ONNX model gets one message with all that is missing") {
  const User user;
  const std::string graph = input("x", {"n", "2"}, wide) + input("words", {"n"}, text) + node("NonZero", {"x"}, {"a"}) +
                            node("NonZero", {"a"}, {"b"}) +
                            node("Fancy", {"b", "words"}, {"c"}, in_domain("com.example")) +
                            node("Relu", {"c"}, {"y"}) + output("y");
  CHECK_THROWS_WITH(predicting(written(model(graph, 9))), Contains("NonZero (2 times), com.example.Fancy") &&
                                                              Contains("opset 9") &&
                                                              Contains("'x' (an input of f64), 'words' (string)"));
}

TEST_CASE("damaged and oversized ONNX files are refused") {
  const User user;
  std::filesystem::create_directory("folder");
  write_file("secret", std::string(64, 'x'));
  write_file("folder/short.bin", std::string(15, 'x'));
  std::filesystem::create_symlink("../secret", "folder/link.bin");
  std::string nested = output("x");
  for (int depth = 0; depth < 10'000; ++depth) nested = node("If", {"x"}, {"y"}, subgraph("then_branch", nested));
  const std::string x = input("x", {"1"});
  const auto calling = [](const std::string& name, const std::string& callee) {
    return field(25, field(1, name) + field(4, "a") + field(5, "c") + field(7, node_message(callee, {"a"}, {"b"})) +
                         field(7, node_message(callee, {"b"}, {"c"})));
  };
  std::string doubling;
  for (int i = 0; i < 30; ++i) doubling += calling(fmt::format("f{}", i), i < 29 ? fmt::format("f{}", i + 1) : "Relu");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "the file is empty"},
      {two_layers().substr(0, 90), "truncated or damaged"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {model(external("w", {4}, "../secret")), "outside the model's folder"},
      {model(external("w", {4}, std::filesystem::absolute("secret"))), "outside the model's folder"},
      {model(external("w", {4}, "link.bin")), "outside the model's folder"},
      {model(external("w", {4}, "short.bin")), "past the end"},
      {model(external("w", {1}, "short.bin", INT64_MAX)), "past the end"},
      {model(external("w", {1}, "missing.bin")), "missing.bin: cannot read"},
      {model(floats("w", {1 << 20, 1 << 19}, {1})), "has 4 bytes"},
      {model(floats("w", {-1}, {1})), "is negative"},
      {model(x + node("Add", {"x", "b"}, {"a"}) + node("Relu", {"a"}, {"b"})), "has a cycle"},
      {model(x + node("Relu", {"nothing"}, {"a"})), "'nothing' is no input"},
      {model(x + node("Relu", {"x"}, {"x"})), "two values are named"},
      {model(x + nested), "nested more than 32 deep"},
      {model(x + node("f", {"x"}, {"y"}), 20, calling("f", "f")), "nested more than 32 deep"},
      {model(x + node("f0", {"x"}, {"y"}), 20, doubling), "more than the limit of 200000 nodes"}};
  for (const auto& [bytes, message] : cases) {
    write_file("folder/model.onnx", bytes);
    CHECK_THROWS_WITH(OnnxModel("folder/model.onnx"), Contains(message));
  }
}
