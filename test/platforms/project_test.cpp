// What `compile` writes for other systems. These tests need no other toolchain.

#include "backends/target/target.h"
#include "test/platforms/porter.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

TEST_CASE_METHOD(Porter, "a project for another system is written without any compiler") {
  using namespace std::string_literals;
  const std::string other_android =
      backend::make_target().halide.starts_with("x86") ? "arm-64-android" : "x86-64-android";
  const auto [target, archive, magic] = GENERATE_COPY(
      table<std::string, std::string, std::string>({{other_android, "libapp_kernels.a", "\177ELF"},
                                                    {"arm-64-ios", "libapp_kernels.a", "\xCF\xFA\xED\xFE"},
                                                    {"x86-64-windows", "app_kernels.lib", "\x64\x86"},
                                                    {"wasm-32-wasmrt", "libapp_kernels.a", "\0asm"s}}));
  shell(fmt::format("PATH= '{}' compile '{}' --name app --target {} -o out", command, step_file("tiny_small"), target));
  CHECK(read_file("out/" + archive).find(magic) != std::string::npos);
  CHECK_THAT(run({"-S", "out", "-B", "build"}, "cmake").err, Contains("was compiled for"));
}

TEST_CASE_METHOD(Porter, "a project for Linux builds by itself, and replaces no file that its user wrote") {
  const Words compile = {"compile", step_file("mlp_small"), "--name", "app", "--project", "-o"};
  const Platform here = {"out", {}, "cmake"};
  result(compile + Words{"out"});
  check_app("mlp", "", build(here, replay_source, "app", "-DCMAKE_BUILD_TYPE=Debug").c_str());
  result(compile + Words{"out"});
  CHECK_THAT(shell("cmake --build build-out"), !Contains("runtime.cpp"));

  write_file("CMakeLists.txt", "cmake_minimum_required(VERSION 3.18)\nproject(mine C)\nadd_subdirectory(out)\n");
  CHECK_THAT(run({"-S", ".", "-B", "build"}, "cmake").err, Contains("add CXX"));
  write_file("CMakeLists.txt", "project(mine)\n");
  CHECK_THAT(failure(compile + Words{"."}), Contains("CMakeLists.txt: halograd did not write this file"));
  CHECK(read_file("CMakeLists.txt") == "project(mine)\n");
}

TEST_CASE_METHOD(Porter, "a folder's steps are for one system, and an outdated form of a library is named") {
  const Words compile = {"compile", step_file("tiny_small"), "-o", "out", "--name"};
  result(compile + Words{"first", "--target", "arm-64-ios"});
  result(compile + Words{"first", "--target", "arm-64-osx", "--weights-in", "file"});
  CHECK_THAT(read_file("out/first_table.c"), !Contains(std::filesystem::current_path().string()));
  CHECK_THAT(failure(compile + Words{"second", "--target", "wasm-32-wasmrt"}),
             Contains("has the library first for arm-64-osx"));
  result(compile + Words{"second", "--target", "arm-64-osx-arm_fp16"});
  CHECK_THAT(run(compile + Words{"first"}).err, Contains("first_library.cmake is an earlier form"));
}

TEST_CASE_METHOD(Porter, "targets that cannot work are refused, with the reason") {
  const Words compile = {"compile", step_file("tiny_small"), "-o", "out", "--target"};
  CHECK_THAT(failure(compile + Words{"arm-32-android"}), Contains("has no code for target"));
  CHECK_THAT(failure(compile + Words{"x86-64-windows-cuda"}), Contains("only on Linux"));
  CHECK_THAT(failure(compile + Words{"x86-64-windows-avx2,x86-64-linux"}), Contains("different systems"));
  CHECK_THAT(failure(compile + Words{"x86-64-windows", "--hardware", "cortex-a76"}), Contains("is no processor for"));
  CHECK_THAT(failure(compile + Words{"arm-64-ios", "--hardware", "a76"}), Contains("cortex-a55, cortex-a72"));
  CHECK_THAT(failure({"bench", step_file("tiny_small"), "--target", "x86-64-windows"}),
             Contains("cannot run code for"));
  CHECK_THAT(
      failure({"compile", step_file("mlp"), "-o", "out", "--target", "wasm-32-wasmrt", "--batch-size", "800000"}),
      Contains("less than 2 GiB"));
}

TEST_CASE_METHOD(Porter, "schedules that were chosen for a core serve all its systems") {
  const Words machine = {step_file("mlp"), "--hardware", "cortex-a55", "--threads", "3"};
  result(Words{"tune", "--trials", "0"} + machine);
  const auto for_phone = result(Words{"compile", "--target", "arm-64-android", "-o", "out"} + machine);
  CHECK(for_phone["predicted"] > 0);
  CHECK_THAT(read_file("out/mlp.h"), Contains("for arm-64-android."));
  result(Words{"schedules", "-o", "file"} + machine);
  const auto from_file = result({"compile", step_file("mlp"), "--target", "arm-64-ios-simulator", "--schedules", "file",
                                 "--strict", "-o", "out"});
  CHECK(from_file["from_file"] == from_file["kernels"]);
  CHECK_THAT(read_file("out/mlp.h"), Contains("for arm-64-ios-simulator."));
}

TEST_CASE_METHOD(Porter, "each included hardware file describes a core that the cost model knows") {
  int files = 0;
  for (const auto& file : std::filesystem::directory_iterator(HALOGRAD_BINARY_DIR "/share/halograd/hardware")) {
    CAPTURE(file.path());
    CHECK_THAT(result({"explain", step_file("tiny_small"), "--hardware", file.path().stem()})["kernels"].dump(),
               Contains("core.multiply_adds"));
    ++files;
  }
  CHECK(files >= 4);
}

TEST_CASE_METHOD(Porter, "Android's kernels leave x18 alone") {
  if (!has("aarch64-linux-gnu-objdump")) return;
  compile(android, step_file("gpt_small"));
  const std::string code =
      shell("aarch64-linux-gnu-objdump -d --no-show-raw-insn arm-64-android/libapp_kernels.a > code; "
            "grep -oE '\\b[xw]1[789]\\b' code | sort -u");
  CHECK_THAT(code, Contains("x17") && Contains("x19") && !Contains("18"));
}
