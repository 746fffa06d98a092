// Generated folders without CMake, and on other processors.

#include "test/integration/shipper.h"

using namespace halograd::test;
using Catch::Contains;

TEST_CASE_METHOD(Shipper, "a generated folder builds with a plain C compiler line, and into a shared library") {
  build_app("mlp", {}, "cc", "out/libapp.a -ltbb -lstdc++ -lm");
  check_app("mlp");
  shell("c++ -shared -Wl,--whole-archive out/libapp.a -Wl,--no-whole-archive -ltbb -Wl,-z,defs -o libapp.so");
  build_app("mlp", {}, "cc", "-L. -lapp");
  check_app("mlp", "LD_LIBRARY_PATH=.");
}

TEST_CASE_METHOD(Shipper, "a shared library exports its functions alone, and finds its weights beside itself") {
  build_app("mlp", {"--shared", "--weights-in", "file"}, "cc", "-Lout -lapp");
  CHECK_THAT(shell("mv out moved; nm -D --defined-only moved/libapp.so"),
             Contains("app_step") && Contains("halograd_load_files") && !Contains("kernel") && !Contains("_ZN"));
  check_app("mlp", "LD_LIBRARY_PATH=moved");
}

TEST_CASE_METHOD(Shipper, "a library replaces its own header, and none that its user wrote") {
  const Words compile = {"compile", step_file("tiny_small"), "--name", "app", "-o", "."};
  result(compile);
  result(compile);
  halograd::write_file("app.h", "int mine;\n");
  CHECK_THAT(failure(compile), Contains("app.h: halograd did not write this file"));
  CHECK(halograd::read_file("app.h") == "int mine;\n");
}

TEST_CASE_METHOD(Shipper, "a single-threaded library needs no oneTBB") {
  build_app("mlp", {"--single-threaded"}, "cc", "out/libapp.a -lstdc++ -lm");
  check_app("mlp");
}

#if defined(__x86_64__)

TEST_CASE_METHOD(Shipper, "a library picks the best of its x86 variants, or says that none can run", "[slow]") {
  if (!has("qemu-x86_64")) return;
  build_app("tiny", {"--target", "x86-64-linux-sse41,x86-64-linux-avx512_skylake,x86-64-linux-avx2"}, "cc",
            "out/libapp.a -ltbb -lstdc++ -lm");
  CHECK_THAT(check_app("tiny", "qemu-x86_64 -cpu Nehalem"), Contains("sse41") && !Contains("avx"));
  CHECK_THAT(check_app("tiny", "qemu-x86_64 -cpu Haswell"), Contains("avx2") && !Contains("avx512"));
  CHECK_THAT(check_app("tiny"), Contains(__builtin_cpu_supports("avx512vl") ? "avx512" : "x86-64"));
  const Outcome refused = run({"-cpu", "core2duo", "./app", "none", "1"}, "qemu-x86_64");
  CHECK(refused.status == 1);
  CHECK_THAT(refused.err, Contains("this processor cannot run code for") && Contains("avx512") && Contains(" or "));

  const Words compile = {"compile", step_file("tiny_small"), "-o", "out", "--target"};
  CHECK_THAT(failure(compile + Words{"x86-64-linux-avx2,arm-64-linux"}), Contains("only if all are x86"));
  CHECK_THAT(failure(compile + Words{"x86-64-linux-avx2,x86-64-linux-avx2-fma"}), Contains("would never run"));
  CHECK_THAT(failure({"bench", step_file("tiny_small"), "--target", "host,x86-64-linux"}), Contains("one at a time"));
}

TEST_CASE_METHOD(Shipper, "a library for Sapphire Rapids is not run on Zen 5, nor one for Zen on Sapphire Rapids") {
  // This takes the place of the runtime's own function.
  halograd::write_file("processor.c", R"(#include <stdlib.h>
    #include <string.h>
    int halograd_processor_has(const char* flag) { return strcmp(flag, getenv("LACKS")) != 0; })");
  const auto [target, lacks] =
      GENERATE(table<std::string, std::string>({{"avx512_sapphirerapids", "avx512_fp16"}, {"avx512_zen4", "sse4a"}}));
  build_app("tiny", {"--target", "x86-64-linux,x86-64-linux-" + target}, "cc",
            "processor.c out/libapp.a -ltbb -lstdc++ -lm");
  CHECK(check_app("tiny", "LACKS=" + lacks) == "x86-64-linux");
}

TEST_CASE_METHOD(Shipper, "what a virtual machine hides is neither run nor compiled for", "[slow]") {
  if (!has("qemu-x86_64")) return;
  build_app("tiny", {"--target", "x86-64-linux-sse41,x86-64-linux-avx2"}, "cc", "out/libapp.a -ltbb -lstdc++ -lm");
  CHECK_THAT(check_app("tiny", "qemu-x86_64 -cpu Haswell,-movbe"), !Contains("avx2"));
  if (is_sanitized) return; // QEMU cannot map a sanitizer's shadow memory
  // Halide knows this processor by its model, whatever its flags are.
  run({"-cpu", "EPYC-Milan,-avx2", command, "schedules", step_file("tiny_small"), "-o", "file"}, "qemu-x86_64");
  CHECK_THAT(halograd::read_file("file"), Contains("-avx-") && !Contains("avx2"));
}

TEST_CASE_METHOD(Shipper, "an AArch64 library checks for its extensions", "[slow]") {
  if (!has("aarch64-linux-gnu-g++") || !has("qemu-aarch64")) return;
  build_app("tiny", {"--target", "arm-64-linux-armv82a-arm_fp16", "--single-threaded"}, "aarch64-linux-gnu-gcc",
            "out/libapp.a -lstdc++ -lm");
  check_app("tiny", "qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu cortex-a76");
  CHECK_THAT(run({"-L", "/usr/aarch64-linux-gnu", "-cpu", "cortex-a53", "./app", "none", "1"}, "qemu-aarch64").err,
             Contains("this processor cannot run code for"));
}

TEST_CASE_METHOD(Shipper, "the AArch64 builds of the small workloads agree with PyTorch", "[slow]") {
  if (!has("aarch64-linux-gnu-g++") || !has("qemu-aarch64")) return;
  for (const char* name : {"tiny", "mlp", "cnn", "resnet", "gpt", "two_tower", "shortlist"}) {
    CAPTURE(name);
    build_app(name, {"--target", "arm-64-linux", "--single-threaded"}, "aarch64-linux-gnu-gcc",
              "out/libapp.a -lstdc++ -lm");
    CHECK(check_app(name, "qemu-aarch64 -L /usr/aarch64-linux-gnu") == "arm-64-linux");
  }
  CHECK_THAT(
      run({"CROSS_CXX=absent", command, "compile", step_file("tiny_small"), "--target", "arm-64-linux", "-o", "out"},
          "env")
          .err,
      Contains("cannot run absent") && Contains("CROSS_CXX"));
}

#endif

TEST_CASE_METHOD(Shipper, "a limit on memory bounds a library, or names the smallest size reached") {
  const Words compile = {"compile", step_file("resnet_small"), "-o", "out"};
  const std::int64_t usual = result(compile)["memory_bytes"];
  const std::string limit = std::to_string(usual - 1);
  CHECK(result(compile + Words{"--max-memory", limit})["memory_bytes"] < usual);
  build_app("resnet", {"--max-memory", limit}, "cc", "out/libapp.a -ltbb -lstdc++ -lm");
  check_app("resnet");
  CHECK_THAT(failure(compile + Words{"--max-memory", "1.5KiB"}),
             Contains("does not fit in 1536 bytes") && Contains("smallest size reached"));
  CHECK_THAT(failure(compile + Words{"--max-memory", "lots"}, 2), Contains("--max-memory"));
}
