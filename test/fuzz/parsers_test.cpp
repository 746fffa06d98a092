// Samples for every parser: as the start of fuzzing, and for a quick seeded run of the same kind.

#include <random>

#include <catch2/catch.hpp>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "backends/runtime/checkpoint/safetensors.h"
#include "support/files.h"
#include "support/gzip.h"
#include "test/apps/data/data_samples.h"
#include "test/dsl/import/model_builder.h"
#include "test/dsl/onnx/onnx_builder.h"
#include "test/fuzz/parsers.h"

using namespace halograd;
using namespace halograd::test;
using nlohmann::json;
namespace fs = std::filesystem;

namespace {

using Samples = std::map<std::string, std::string>;

std::string step_sample(const fs::path& path) {
  std::string bytes = read_file(path);
  const std::size_t text = std::stoul(bytes.substr(bytes.find(' ', bytes.find(' ') + 1)));
  return bytes.erase(0, bytes.find('\n') + 1).insert(text, 1, '\0');
}

std::map<std::string, Samples> all_samples() {
  const fs::path stored = HALOGRAD_SOURCE_DIR "/test/data";
  const std::vector<double> x = {1, 2, 3, 4, 5, 6, 7, 8};
  const std::map<std::string, std::string> members = {{"x", npy("<f8", "(2, 4)", x)},
                                                      {"y", npy("<i8", "(2,)", {0, 2})}};
  const std::string header = R"({"__metadata__":{"a":"b"},"x":{"dtype":"F32","shape":[2,4],"data_offsets":[0,32]},)"
                             R"("y":{"dtype":"U8","shape":[2],"data_offsets":[32,34]}})";
  const std::string records = read_file(stored / "formats/records-1/records.jsonl");
  const std::string record = records.substr(0, records.find('\n') + 1);
  std::map<std::string, Samples> all = {
      {"model",
       {{"sgd.circle", classifier(false, "CIR0", sgd_settings())},
        {"adam.circle", classifier(true, "CIR0", adam_settings())}}},
      {"npy", {{"plain", members.at("x")}, {"turned", npy(">i2", "(2, 2, 2)", x, true, 2)}}},
      {"npz", {{"stored", npz(members, false)}, {"deflated", npz(members, true)}}},
      {"idx", {{"plain", idx({2, 2, 2}, x)}, {"gzipped", zipped(idx({2, 4}, x))}}},
      {"csv",
       {{"plain", "1,2,3,4.5,0\n5,6,7,8,2\n"},
        {"excel", "\xEF\xBB\xBFsep=;\r\n;a;b;\"c\";d;label\r\n0;1,5;2;3;4;x\r\n\r\n1;1;2;3;4;y\r\n2;1;2;3;4;z\r\n"},
        {"r", "A title\n\n\"a\" \"b\" \"c\" \"d\"\n\"1\" 1 2 3 yes\n\"2\" 5 6 7 no\nTotal 6 8 10 1\n"},
        {"numpy", "# a b c d\n1e0 2 3 4\n-5 6 7 8\n"}}},
      {"safetensors",
       {{"plain", raw<std::uint64_t>({static_cast<double>(header.size())}) + header + raw<float>(x) + "\1\2"}}},
      {"step",
       {{"dense", step_sample(stored / "formats/step-1/tiny.step")},
        {"sparse", step_sample(stored / "formats/step-2/shortlist.step")}}},
      {"records",
       {{"own", record}, {"other", R"({"hardware":{"a":"b"},"task":{"c":1},"schedule":{"d":2},"seconds":null})"}}},
      {"texts",
       {{"kernel", "k" + json::parse(record)["halograd"]["kernel"].get<std::string>()},
        {"schedule", "stile0=4 vector=1"},
        {"vocabulary",
         "v" + runtime::SafetensorsFile(stored / "formats/cost-model-1/cost.model").metadata.at("vocabulary")},
        {"hardware", "h" + read_file(stored / "formats/hardware-1/hardware.json")}}}};
  all["onnx"]["dense"] = proto::two_layers();
  all["onnx"]["quantized"] = read_file(stored / "quantized/model.onnx");
  all["model"]["quantized"] = read_file(stored / "quantized/model.tflite");
  for (const char* const name : {"decoder_legacy", "images_default", "recurrent_legacy", "operators"})
    all["onnx"][name] = read_file(stored / "onnx" / (std::string(name) + ".onnx"));
  for (const ModelCase& one : model_cases()) all["model"][one.name + ".tflite"] = one.bytes;
  return all;
}

} // namespace

TEST_CASE("each parser reads its samples, and refuses or reads damaged ones") {
  std::mt19937 random(1);
  for (const auto& [name, samples] : all_samples()) {
    const Parser parse = parsers().at(name);
    int refused = 0;
    for (const auto& [label, bytes] : samples) {
      CAPTURE(name, label);
      CHECK(parse(bytes));
      for (int round = 0; round < 30; ++round) {
        std::string damaged = bytes;
        const std::size_t at = random() % bytes.size();
        round % 3 == 0 ? damaged.resize(at) : static_cast<void>(damaged[at] = static_cast<char>(random()));
        refused += parse(damaged) ? 0 : 1;
      }
    }
    CHECK(refused > 0);
  }
}

TEST_CASE("a number that is not whole, or too large, is refused where an integer belongs") {
  const auto samples = all_samples();
  for (const auto& [name, label, key] :
       {std::tuple("step", "dense", "\"time\":"), {"texts", "vocabulary", "\"rows\":"}}) {
    for (const char* ending : {"e30", ".5", "0000000000000000000000000"}) {
      std::string bytes = samples.at(name).at(label);
      bytes.insert(bytes.find_first_of(",}", bytes.rfind(key)), ending);
      CHECK_FALSE(parsers().at(name)(bytes));
    }
  }
}

TEST_CASE("a step whose assignment reads its own result is refused") {
  std::string bytes = all_samples().at("step").at("dense");
  const std::size_t at = bytes.find(R"({"time":16777232,"value")");
  REQUIRE(at != std::string::npos);
  CHECK_FALSE(parsers().at("step")(bytes.replace(at + 8, 8, "16737232")));
}

TEST_CASE("write the samples into this folder", "[.samples]") {
  for (const auto& [name, samples] : all_samples()) {
    fs::create_directories(name);
    for (const auto& [label, bytes] : samples) write_file(fs::path(name) / label, bytes);
  }
  fs::create_directories("inputs");
  for (const ModelCase& one : model_cases()) {
    const std::vector<ModelFile::Input> inputs = ModelFile("model/" + one.name + ".tflite").inputs();
    REQUIRE_FALSE(inputs.empty());
    for (int i = 0; i < std::ssize(inputs); ++i)
      write_file(fmt::format("inputs/{}.{}", one.name, i), raw<double>(case_input(inputs[i], i)));
  }
}
