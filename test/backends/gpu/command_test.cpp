// The commands, with GPU targets.

#include "halograd/dsl.h"
#include "test/support/user.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using nlohmann::json;
namespace fs = std::filesystem;

namespace {

const Words cuda = {"--target", "cuda"};
const Words opencl = {"--target", "opencl"};

/// For `env`: a machine that has the stand-in driver.
const Words with_gpu = {"LD_LIBRARY_PATH=" HALOGRAD_STAND_IN_DIR};

/// Hides this machine's own GPUs, if it has any.
struct WithoutGpu {
  WithoutGpu() { setenv("CUDA_VISIBLE_DEVICES", "", 1); }
};

int count_tuned(const json& explained) {
  return static_cast<int>(
      std::ranges::count_if(explained["kernels"], [](const json& kernel) { return kernel["tuned"] == true; }));
}

} // namespace

TEST_CASE_METHOD(WithoutGpu, "a CUDA library links with no oneTBB or toolkit, and says when there is no GPU") {
  User user;
  const json compiled =
      user.result(Words{"compile", step_file("tiny_small"), "--name", "tiny", "-o", "out", "--ptx"} + cuda);
  CHECK_THAT(read_file("out/kernels/kernel0.ptx"), Contains(".target sm_80"));
  CHECK(compiled["kernels"] > 0);
  CHECK(fs::exists("out/kernels/checks.ptx"));
  write_file("app.c", R"(#include <stdio.h>
#include "tiny.h"
int main(void) {
  halograd_instance* model;
  const int status = tiny_create(NULL, &model);
  printf("%d %s", status, halograd_error(model));
  halograd_destroy(model);
})");
  REQUIRE(user.run({"-Iout", "app.c", "out/libtiny.a", "-lstdc++", "-lm", "-o", "app"}, "cc").status == 0);
  CHECK_THAT(user.run({}, "./app").out, Catch::StartsWith("-8 ") && Contains("NVIDIA driver"));
  CHECK(user.run(with_gpu + Words{"./app"}, "env").out == "0 ");

  CHECK_THAT(user.failure(Words{"bench", step_file("tiny_small")} + cuda), Contains("NVIDIA driver"));
  CHECK_THAT(user.failure(Words{"tune", step_file("tiny_small")} + cuda), Contains("--export-trials"));
  CHECK_THAT(user.failure(Words{"hardware"} + cuda), Contains("NVIDIA driver"));
  CHECK_THAT(user.failure({"compile", step_file("tiny_small"), "-o", "out", "--ptx"}), Contains("--target cuda"));
}

TEST_CASE_METHOD(WithoutGpu, "explain shows each launch, and a model chooses for a GPU only if it knows such devices") {
  User user;
  const Words explain = Words{"explain", step_file("mlp")} + cuda;
  const json before = user.result(explain);
  for (const json& kernel : before["kernels"]) {
    CHECK(kernel["predicted_us"] > 0);
    for (const json& launch : kernel.at("launches"))
      CHECK((launch["grid"] >= 1 && launch["threads"] >= 1 && launch["registers"] >= 1));
  }
  CHECK_THAT(user.run(explain).out, Contains(" registers, ") && Contains("kB shared"));
  CHECK_THAT(user.run(Words{"PTXAS=no-such-program", User::command} + explain, "env").out, Contains("threads, about "));
  const Words tune = Words{"tune", step_file("mlp"), "--trials", "0"} + cuda;
  CHECK(
      user.result(tune + Words{"--model", HALOGRAD_SOURCE_DIR "/test/data/formats/cost-model-1/cost.model"})["step_us"]
          .is_null());
  CHECK(user.result(explain) == before);
  CHECK(user.result(tune)["step_us"] > 0);
  CHECK_THAT(user.run(explain).out, Contains("predicted: staged="));
}

TEST_CASE("the guided search measures GPU schedules with OpenCL") {
  User user;
  const json tuned =
      user.result(Words{"tune", step_file("tiny_small"), "--entry", "predict", "--trials", "10"} + opencl);
  CHECK(tuned["measured"] >= 20);
  CHECK(tuned["rejected"] == 0);
  CHECK(count_tuned(user.result(Words{"explain", step_file("tiny_small"), "--entry", "predict"} + opencl)) >= 3);
  user.result({"model", "export", "records.jsonl"});
  CHECK_THAT(read_file("records.jsonl"), Contains("\"compute_units\"") && Contains("\"source\":\"model\""));
  CHECK(user.result(Words{"check", step_file("tiny_small"), "--entry", "predict"} + opencl)["compared"] > 0);
}

TEST_CASE_METHOD(WithoutGpu, "trials go to a GPU machine in a folder, and their results come back") {
  User user;
  const Words step = Words{step_file("tiny_small"), "--entry", "predict"} + cuda;
  const Words exporting = Words{"tune"} + step + Words{"--export-trials", "here", "--trials"};
  const json exported = user.result(exporting + Words{"4"});
  CHECK(exported["candidates"] > exported["kernels"]);
  CHECK_THAT(user.failure({"tune", "--import-trials", "here"}), Contains("no results"));
  CHECK_THAT(user.run({}, "here/run").err, Contains("NVIDIA driver"));
  CHECK_THAT(user.run({"-d", "here/bin/halograd-runner"}, READELF).out, Contains("NEEDED") && !Contains("Halide"));

  fs::rename("here", "a GPU machine");
  const Words run = with_gpu + Words{"a GPU machine/run"};
  CHECK_THAT(user.run(run + Words{"--time", "0"}, "env").out,
             Contains("agrees with the processor") && Contains("run it again"));
  REQUIRE(user.run(run, "env").status == 0);
  const std::string results = read_file("a GPU machine/results.jsonl");
  CHECK(std::ranges::count(results, '\n') == exported["candidates"]);
  write_file("a GPU machine/results.jsonl", "\n" + results.substr(0, results.size() - 20)); // as if killed
  CHECK_THAT(user.run(run, "env").out, Contains("1 candidates measured"));
  CHECK(json::parse(read_file("a GPU machine/report.json"))["steps"][0]["agrees"] == true);

  fs::rename("a GPU machine", "here");
  write_file("here/results.jsonl", read_file("here/results.jsonl") + "{\"hardware\":");
  CHECK_THAT(user.failure(exporting + Words{"8"}), Contains("holds results"));
  const json imported = user.result({"tune", "--import-trials", "here"});
  CHECK(imported["measured"] == exported["candidates"]);
  CHECK(imported["rejected"] == 0);
  CHECK(imported["step_us"] <= imported["default_step_us"]);
  CHECK(user.result({"tune", "--import-trials", "here"})["measured"] == 0);
  CHECK(count_tuned(user.result(Words{"explain"} + step)) >= exported["kernels"]);
  CHECK_THAT(user.run(Words{"compile", step_file("tiny_small"), "-o", "out"} + cuda).out,
             Contains("scheduled for Stand-in GPU"));
  fs::remove_all("here");
  CHECK(user.result(exporting + Words{"4"})["candidates"] == 0);
}

TEST_CASE_METHOD(WithoutGpu, "explain counts registers for the GPU that a hardware file names") {
  User user;
  json hardware = json::parse(user.run(with_gpu + Words{User::command, "hardware"} + cuda, "env").out);
  REQUIRE(hardware["hardware"]["capability"] == 80);
  hardware["hardware"]["capability"] = 90;
  write_file("gpu.json", hardware.dump());
  write_file("ptxas", "#!/bin/sh\necho \"$@\" >> arguments\necho version\n");
  fs::permissions("ptxas", fs::perms::owner_exec, fs::perm_options::add);
  REQUIRE(
      user.run({"PTXAS=./ptxas", User::command, "explain", step_file("tiny_small"), "--hardware", "gpu.json"}, "env")
          .status == 0);
  CHECK_THAT(read_file("arguments"), Contains("--gpu-name sm_90") && !Contains("sm_80"));
}

TEST_CASE_METHOD(WithoutGpu,
                 "a folder draws large weights anew, takes further steps, and goes on past one that faults") {
  User user;
  Step step("pretrained");
  std::vector<float> weights(600 * 512);
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = std::sin(static_cast<float>(i)) / 16;
  step.output("y", matmul(step.input("x", {1, 600}), step.parameter("w", {600, 512}, init::values(weights))));
  save_step(step, "pretrained.step");
  const Words exporting = Words{"tune", "--export-trials", "out", "--trials", "0"} + cuda;
  user.result(exporting + Words{step_file("tiny_small"), "--entry", "predict"});
  user.result(exporting + Words{"pretrained.step", "--append", "large"});
  CHECK(fs::file_size("out/steps/1.values.gz") < 2000);
  CHECK_THAT(user.failure(Words{"tune", "--export-trials", "out", "pretrained.step", "--append", "other"} + opencl),
             Contains("its steps are for"));

  write_file("out/steps/0.inputs", "");
  const User::Outcome outcome = user.run(with_gpu + Words{"out/run"}, "env");
  CHECK_THAT(outcome.out, Contains("FAILS") && Contains("large: agrees"));
  CHECK(outcome.status == 1);
  CHECK(json::parse(read_file("out/report.json"))["steps"][1]["step_us"] > 0);
}

TEST_CASE("a folder's training steps agree with the processor") {
  User user;
  user.result(Words{"tune", step_file("tiny"), step_file("mlp_small"), "--export-trials", "out", "--trials", "0"} +
              opencl);
  const User::Outcome outcome = user.run({}, "out/run");
  CHECK_THAT(outcome.out, Contains("tiny: agrees") && !Contains("DIFFERS"));
  CHECK(outcome.status == 0);
}

TEST_CASE_METHOD(WithoutGpu, "a candidate that faults on the GPU costs only itself") {
  User user;
  const json exported = user.result(
      Words{"tune", step_file("tiny_small"), "--entry", "predict", "--export-trials", "out", "--trials", "3"} + cuda);
  const fs::path file = *fs::directory_iterator("out/kernels");
  json trials = json::parse(user.run({"-dc", file}, "gzip").out);
  std::string& source = trials["candidates"][1]["program"]["source"].get_ref<std::string&>();
  source.insert(source.find("\tld.param"), "st.global.b32 [16], 0;\n");
  write_file(file, trials.dump());
  REQUIRE(user.run(with_gpu + Words{"out/run"}, "env").status == 0);
  const json imported = user.result({"tune", "--import-trials", "out"});
  CHECK(imported["rejected"] == 1);
  CHECK(imported["measured"] == exported["candidates"]);
}

TEST_CASE_METHOD(WithoutGpu, "a folder that was damaged on its way says so") {
  User user;
  user.result(Words{"tune", step_file("tiny_small"), "--entry", "predict", "--export-trials", "out", "--trials", "2"} +
              cuda);
  const auto complaint_with = [&](const fs::path& file, const std::function<std::string(std::string)>& damage) {
    const std::string whole = read_file(file);
    write_file(file, damage(whole));
    const auto outcome = user.run(with_gpu + Words{"out/run", "--time", "1m"}, "env");
    CHECK(outcome.status == 1);
    write_file(file, whole);
    return outcome.out;
  };
  const auto halve = [](const std::string& bytes) { return bytes.substr(0, bytes.size() / 2); };
  CHECK_THAT(complaint_with("out/steps/0.gpu.so.gz", halve), Contains("copy the folder again"));
  CHECK_THAT(complaint_with(*fs::directory_iterator("out/kernels"), halve), Contains("cut short"));
  for (const char* field : {"/steps/0/entry", "/steps/0/batches", "/steps/0/kernels/0/action"}) {
    const auto change = [&](const std::string& text) {
      json manifest = json::parse(text);
      manifest[json::json_pointer(field)] = 999;
      return manifest.dump();
    };
    CHECK_THAT(complaint_with("out/trials.json", change), Contains("does not match"));
  }
}

TEST_CASE_METHOD(WithoutGpu, "the results in a folder of each format version are imported") {
  User user;
  const std::string version = GENERATE("1", "2");
  fs::copy(HALOGRAD_SOURCE_DIR "/test/data/formats/trials-" + version, "old");
  std::string results = read_file("old/results.jsonl");
  const auto records = std::ranges::count(results, '\n');
  std::ranges::replace(results, '\n', GENERATE('\n', '\r'));
  write_file("old/results.jsonl", results);
  CHECK(user.result({"tune", "--import-trials", "old"})["measured"] == records);
  if (version != "1") return;
  fs::remove("old/results.jsonl");
  CHECK_THAT(user.failure(
                 {"tune", step_file("tiny_small"), "--target", "opencl", "--export-trials", "old", "--append", "new"}),
             Contains("an earlier release"));
}

TEST_CASE("clipping the gradients of many parameters stays within a kernel's limit on tensors") {
  User user;
  Step step("deep");
  Tensor x = step.input("x", {2, 3});
  for (int layer = 0; layer < 70; ++layer) x = tanh(nn::linear(step, "layer", x, 3));
  step.minimize(mean(square(x)), Sgd{0.1}, {.clip_norm = 1, .skip_non_finite = true});
  save_step(step, "deep.step");
  CHECK(user.result(Words{"compile", "deep.step", "-o", "out"} + opencl)["kernels"] > 0);
}

TEST_CASE("OpenCL schedules that were made elsewhere run on a device of 256 threads a group, or name its limit") {
  User user;
  Step step("rows");
  step.output("y", sum(step.fixed_input("x", {4, 1 << 14}), 1));
  save_step(step, "rows.step");
  const Words check = {"POCL_MAX_WORK_GROUP_SIZE=256", User::command, "check", "rows.step", "--target", "opencl"};
  const Words elsewhere = GENERATE(Words{}, Words{"OCL_ICD_VENDORS=/nonexistent"});
  REQUIRE(user.run(elsewhere + Words{User::command, "schedules", "rows.step", "-o", "file"} + opencl, "env").status ==
          0);
  const User::Outcome checked = user.run(check + Words{"--schedules", "file"}, "env");
  CAPTURE(checked.err);
  CHECK(checked.status == 0);
  Words smaller = check + Words{"--schedules", "file"};
  smaller[0] = "POCL_MAX_WORK_GROUP_SIZE=32";
  CHECK_THAT(user.run(smaller, "env").err, Contains(elsewhere.empty() ? "is not legal" : "allows 32 threads"));
}

TEST_CASE("a folder that is no export is left alone") {
  User user;
  fs::create_directory("mine");
  write_file("mine/run", "mine");
  CHECK_THAT(user.failure(Words{"tune", step_file("tiny_small"), "--export-trials", "mine"} + cuda),
             Contains("not empty"));
  CHECK(read_file("mine/run") == "mine");
  CHECK_THAT(user.failure({"tune", "--import-trials", "mine"}), Contains("no trials.json"));
  write_file("mine/trials.json", "{\"version\": 3}");
  CHECK_THAT(user.failure({"tune", "--import-trials", "mine"}), Contains("version 3"));
  write_file("mine/trials.json", "{\"version\": 1");
  CHECK_THAT(user.failure({"tune", "--import-trials", "mine"}), Contains("damaged"));
  CHECK_THAT(user.failure({"tune", step_file("tiny_small"), "--export-trials", "other"}), Contains("--target cuda"));
  user.failure({"tune"}, 2);
}
