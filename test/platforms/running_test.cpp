// Libraries for Windows under Wine, for WebAssembly under Node, and for Android under QEMU.

#include "backends/export/library.h"
#include "backends/runtime/checkpoint/checkpoint.h"
#include "halograd/interpreter.h"
#include "test/platforms/porter.h"
#include "test/support/compiled.h"
#include "test/support/operators.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

namespace {

constexpr std::array small_workloads = {"tiny", "mlp", "cnn", "resnet", "gpt", "two_tower", "shortlist"};

void write_project(const Step& step, const Platform& platform, const std::string& name,
                   const testing::Compiled::Scheduler& scheduler) {
  const backend::Target target = backend::make_target(platform.target, 2);
  backend::Variant variant{backend::make_plan(step.program(), target), {}, target};
  for (const backend::Kernel& kernel : variant.plan.kernels) variant.schedules.push_back(scheduler(kernel, target));
  backend::write_library({variant}, platform.target, {.name = name});
}

/// The small workloads have too little work for threads, unless they are told to use them.
backend::Schedule on_all_threads(const backend::Kernel& kernel, const backend::Target& target) {
  return make_schedule(kernel, target, [](const backend::Choice& choice) {
    return choice.name == "parallel" && choice.is_legal(1) ? 1 : choice.preferred;
  });
}

/// What instruction sets differ on: NaN, infinity, signed zeros, ties, and conversions that overflow.
Step special_values() {
  const std::vector<float> values = {NAN, INFINITY, -INFINITY, 0, -0.0F, 0.5, -1.5, 2.5, 3e9, -3e9, 1e30F, 88.9F, -7};
  Step step("special");
  const auto count = std::ssize(values);
  const Tensor scale = step.input("scale", {1}); // so that nothing is worked out while compiling
  const Tensor x = unsqueeze(constant({count}, values), 1) * (sum(scale) * 0 + 1);
  const Tensor y = transpose(x, 0, 1);
  int number = 0;
  for (const Tensor& result :
       {maximum(x, y), minimum(x, y), x / y, x * y + x, relu(x), floor(x), round(x), exp(x), log(x), tanh(x), sqrt(x),
        cast(x, i32), cast(x, u8), cast(x, bf16), cast(x, f16), x < y, x == y})
    step.output("y" + std::to_string(number++), result);
  return step;
}

} // namespace

TEST_CASE_METHOD(Porter, "the small workloads agree with PyTorch on other systems", "[slow]") {
  const Platform platform = GENERATE(windows, web, android);
  if (!can_use(platform)) return;
  for (const std::string name : small_workloads) {
    CAPTURE(platform.target, name);
    compile(platform, step_file(name + "_small"));
    CHECK_THAT(check_app(name, platform.launcher, build(platform).c_str()), Contains(platform.target.substr(0, 14)));
  }
}

TEST_CASE_METHOD(Porter, "the small workloads agree with PyTorch on other systems' threads", "[slow]") {
  const Platform platform = GENERATE(windows, web, android);
  if (!can_use(platform)) return;
  const char* const flags = platform.target != web.target
                                ? ""
                                : "-DCMAKE_C_FLAGS=-pthread -DCMAKE_CXX_FLAGS=-pthread "
                                  "'-DCMAKE_EXE_LINKER_FLAGS=-sPTHREAD_POOL_SIZE=1 -Wno-pthreads-mem-growth'";
  for (const std::string name : small_workloads) {
    CAPTURE(platform.target, name);
    write_project(load_step(step_file(name + "_small")), platform, "app", on_all_threads);
    const std::string program = build(platform, replay_source, "app", flags);
    check_app(name, platform.launcher, program.c_str());
    if (platform.target == android.target && name != "tiny" && std::thread::hardware_concurrency() > 1)
      CHECK_THAT(shell(fmt::format("{} -strace {} saved 1", platform.launcher, program)), Contains("CLONE_THREAD"));
  }
}

TEST_CASE_METHOD(Porter, "operators match the interpreter on other systems", "[slow]") {
  const Platform platform = GENERATE(windows, web, android);
  if (!can_use(platform)) return;
  std::vector<std::tuple<std::string, Step, double>> cases = {{"special values", special_values(), -1}};
  for (const testing::OperatorCase& row : testing::operator_table()) {
    const bool is_about_f32 = row.name == "integers" || row.name == "random draws";
    cases.emplace_back(row.name, testing::operator_step(row), row.low);
    if (!is_about_f32 && cases.size() % 3 == 0)
      cases.emplace_back(row.name + ", other type", testing::operator_step(row, cases.size() % 2 == 0 ? f64 : bf16),
                         row.low);
  }
  std::string inputs, declarations, creators;
  Words names;
  std::vector<std::pair<std::string, Array>> expected;
  for (const auto& [title, step, low] : cases) {
    const std::string& name = names.emplace_back(fmt::format("case{}", names.size()));
    write_project(step, platform, name, testing::drawing(names.size() % 2 * names.size()));
    declarations += fmt::format("#include \"{}.h\"\n", name);
    creators += name + "_create, ";
    const ir::Program program = step.program();
    const ir::EntryPoint& entry = program.entry("predict");
    const Arrays given = testing::random_inputs(entry, 2, 0, low);
    for (const ir::NodePtr& input : entry.inputs) inputs += as_text(given.at(input->name).bytes());
    const Arrays results = Interpreter(program).run("predict", given);
    for (const auto& output : entry.outputs) expected.emplace_back(title + ": " + output.name, results.at(output.name));
  }
  write_file("inputs", inputs);
  write_file("creators.c",
             fmt::format("{}halograd_status (*const creators[])(const halograd_options*, halograd_instance**) "
                         "= {{{}0}};\n",
                         declarations, creators));
  const std::string sources = PLATFORM_APP "/predict_all.c;" + std::filesystem::absolute("creators.c").string();
  shell(platform.launcher + " " + build(platform, sources, fmt::format("{}", fmt::join(names, ";"))));

  const std::string outputs = read_file("outputs");
  std::span rest = std::as_bytes(std::span(outputs));
  for (const auto& [title, wanted] : expected) {
    CAPTURE(platform.target, title);
    const std::size_t size = wanted.bytes().size();
    REQUIRE(rest.size() >= size);
    const Array got = Array::from_bytes(wanted.type, rest.first(size));
    rest = rest.subspan(size);
    if (!is_float(wanted.type)) {
      CHECK(got.bytes() == wanted.bytes());
    } else if (title.starts_with("special")) { // each by itself, since their sizes differ so much
      const std::vector<double> exact = Array::from_bytes(wanted.type, wanted.bytes()).values();
      for (std::size_t i = 0; i < exact.size(); ++i) testing::require_close({got.values()[i]}, {exact[i]});
    } else {
      testing::require_close(got.values(), wanted.values(), size_of(wanted.type) == 2 ? 0x1p-7 : 1e-4);
    }
  }
}

TEST_CASE_METHOD(Porter, "a checkpoint moves between systems, and resumes exactly on each", "[slow]") {
  if (!can_use(windows) || !can_use(web) || !can_use(android)) return;
  // It has Adam's moments, and a rate that follows the count of steps.
  build_app("gpt", {}, "cc", "out/libapp.a -ltbb -lstdc++ -lm");
  Words apps = {"./app"};
  for (const Platform& platform : {windows, web, android}) {
    compile(platform, step_file("gpt_small"), {"--name", "app", "--weights-in", "file"});
    apps.push_back(platform.launcher + " " + build(platform));
    shell(fmt::format("mv {0}/app.weights {1}", platform.target,
                      platform.target == web.target ? "." : "build-" + platform.target));
  }
  write_inputs("gpt");
  for (const std::string& app : apps) {
    CAPTURE(app);
    shell(fmt::format("cp '{0}' first; {1} first 5; mv saved whole; {1} first 2; {1} saved 5 2; cmp saved whole",
                      data_file("gpt", "weights"), app));
  }
  shell("cp first saved");
  Floats losses;
  for (int step = 0; step < 5; ++step)
    losses.push_back(replay(fmt::format("{} saved {} {}", apps[step % apps.size()], step + 1, step)).losses.at(0));
  check_trained("gpt", losses);
}

TEST_CASE_METHOD(Porter, "files behave on Windows as they do elsewhere", "[slow]") {
  if (!can_use(windows)) return;
  compile(windows, step_file("tiny_small"), {"--name", "app", "--shared", "--weights-in", "file"});
  write_file("main.cpp", R"(#include "app.h"
    #include <cstdio>
    int main() {
      App model;
      model.set_note("place", "here");
      for (int i = 0; i < 2; ++i) model.save("déjà\\重み.safetensors");
      App other;
      other.load("déjà/重み.safetensors");
      other.save("déjà/重み.safetensors");
      std::puts(other.note("place")->c_str());
      for (const char* path : {"absent", "déjà"}) {
        try { other.load(path); } catch (const halograd::RuntimeError& error) { std::puts(error.what()); }
      }
      try { other.save("absent/file"); } catch (const halograd::RuntimeError& error) { std::puts(error.what()); }
    })");
  const std::string program = build(windows, std::filesystem::absolute("main.cpp"));
  // The weights are found beside the DLL, which is not beside the program.
  shell(fmt::format("mkdir déjà dll; mv build-{0}/halograd/app.dll {0}/app.weights dll; "
                    "touch déjà/重み.safetensors.12-0.partial déjà/mine.partial",
                    windows.target));
  CHECK_THAT(shell(fmt::format("WINEPATH=\"$PWD/dll\" {} {}", windows.launcher, program)),
             Contains("here") && Contains("absent: cannot read") && Contains("déjà: Is a directory") &&
                 Contains("absent/file: cannot write"));
  CHECK(shell("LC_ALL=C ls déjà") == "mine.partial\n重み.safetensors\n");
}

TEST_CASE_METHOD(Porter, "WebAssembly loads a checkpoint for which its memory has no room", "[slow]") {
  if (!can_use(web)) return;
  Step step("large");
  step.minimize(mean(square(nn::linear(step, "fc", step.input("x", {1, 2048}), 2048))), Adam{});
  write_project(step, web, "app", testing::drawing(0));
  const std::string program = build(web, replay_source, "app", "-DCMAKE_EXE_LINKER_FLAGS=-sMAXIMUM_MEMORY=80MB");
  runtime::save_checkpoint(testing::Compiled(step).instance(), "first");
  write_file("x", std::string(std::size_t{2} * 2048 * sizeof(float), '\1'));
  CHECK_THAT(shell(fmt::format("node {0} first 1; node {0} saved 2 1", program)), !Contains("warning"));
  CHECK(std::filesystem::file_size("saved") > 50'000'000);
}
