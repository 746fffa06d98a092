// The examples on other systems, and the rules of systems whose code cannot run here.

#include <regex>

#include "test/platforms/porter.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

namespace {

double number_after(const std::string& text, const std::string& words) {
  CAPTURE(text);
  const std::size_t at = text.find(words);
  REQUIRE(at != std::string::npos);
  return std::stod(text.substr(at + words.size()));
}

} // namespace

TEST_CASE_METHOD(Porter, "the finetune example links for macOS, and trains as AArch64 as it does here", "[slow]") {
  if (!can_use(mac) || !can_use(android)) return;
  const char* const step = HALOGRAD_BINARY_DIR "/apps/examples/llama.step";
  const char* const source = HALOGRAD_SOURCE_DIR "/apps/examples/finetune/main.cpp";
  compile(mac, step, {});
  CHECK_THAT(shell("llvm-otool-22 -hv " + build(mac, source, "llama")), Contains("ARM64") && Contains("NOUNDEFS"));

  compile(android, step, {});
  write_file("examples", "5 6 7 | 20 21 22 1\n");
  const std::string here = shell("'" HALOGRAD_BINARY_DIR "/bin/finetune' train examples adapter 2");
  const std::string there = shell(android.launcher + " " + build(android, source, "llama") + " train examples other 2");
  for (const char* epoch : {"epoch 1: loss ", "epoch 2: loss "})
    CHECK(number_after(there, epoch) == Approx(number_after(here, epoch)).margin(2e-4));
  CHECK(number_after(there, "epoch 2: loss ") < number_after(there, "epoch 1: loss "));
}

TEST_CASE_METHOD(Porter, "Apple's other libraries link", "[slow]") {
  if (!can_use(mac) || !has("ld64.lld-22")) return;
  const Platform intel = {"x86-64-osx-avx2", {}, std::regex_replace(mac.configure, std::regex("aarch64"), "x86_64")};
  compile(intel, step_file("gpt_small"), {"--name", "app", "--shared"});
  build(intel, replay_source, "app", "'-DCMAKE_PROJECT_INCLUDE=" PLATFORM_APP "/lld_for_mac.cmake'");
  CHECK_THAT(shell("llvm-nm-22 -gU build-x86-64-osx-avx2/halograd/libapp.dylib"),
             Contains("_app_step") && Contains("_halograd_call") && !Contains("kernel"));
  // There is no SDK for iOS here, so the runtime has macOS's headers, and the system's symbols stay undefined.
  for (const char* target : {"ios", "ios-simulator"}) {
    result({"compile", step_file("gpt_small"), "--name", "app", "--target", fmt::format("arm-64-{}", target), "-o",
            "out"});
    shell(fmt::format(
        "zig c++ -target aarch64-ios.17.0{0} -isystem \"$(dirname \"$(command -v "
        "zig)\")/lib/libc/include/any-macos-any\" "
        "-mcpu=apple_m1 -std=c++20 -w -fno-sanitize=undefined -I out -c out/halograd/runtime.cpp -o runtime.o; "
        "clang-22 -target arm64-apple-ios17{0} -ffreestanding -Wall -Werror -I out -c out/app_table.c; "
        "ld64.lld-22 -dylib -arch arm64 -platform_version {1} 17.0 17.0 -undefined dynamic_lookup "
        "-fatal_warnings app_table.o runtime.o out/libapp_kernels.a -o app.dylib",
        target + 3, target));
    CHECK_THAT(shell("llvm-nm-22 -u app.dylib"), Contains("_sysctlbyname") && !Contains("halograd"));
  }
}

TEST_CASE_METHOD(Porter, "a shared library for Android keeps that system's rules", "[slow]") {
  if (!can_use(android)) return;
  compile(android, step_file("gpt_small"), {"--name", "app", "--shared"});
  shell(android.configure + " -S arm-64-android -B build -G Ninja; cmake --build build");
  CHECK_THAT(shell("readelf -d build/libapp.so"), Contains("SONAME") && !Contains("TEXTREL"));
  CHECK(shell("readelf -lW build/libapp.so | awk '$1 == \"LOAD\" { print $NF }' | sort -u") == "0x4000\n");
  CHECK_THAT(shell("readelf -lW build/libapp.so | grep GNU_STACK"), Contains("RW "));
  CHECK_THAT(shell("llvm-nm-22 -D --defined-only build/libapp.so"),
             Contains("app_step") && Contains("app_program") && !Contains("kernel") && !Contains("_ZN"));
}

TEST_CASE_METHOD(Porter, "halograd_add_library follows a cross build's toolchain", "[slow]") {
  const Platform platform = GENERATE(windows, web);
  if (!can_use(platform)) return;
  CHECK_THAT(shell(fmt::format("cmake --install '" HALOGRAD_BINARY_DIR "' --prefix installed > /dev/null; "
                               "{} -S '{}' -B build -G Ninja -Dhalograd_DIR=\"$PWD/installed/lib/cmake/halograd\" "
                               "-DCMAKE_EXE_LINKER_FLAGS={}; cmake --build build; {} build/train-rings{}",
                               platform.configure, tutorial, platform.target == web.target ? "" : "-static",
                               platform.launcher, platform.suffix)),
             Contains("the restored model agrees"));
}

TEST_CASE_METHOD(Porter, "the page learns Fashion-MNIST in a browser, from under 500 kB of code", "[slow]") {
  if (!can_use(web) || !has("chromium")) return;
  if (!std::filesystem::exists("/usr/share/datasets/fashion-mnist")) {
    WARN("skipped: there is no Fashion-MNIST");
    return;
  }
  // The guide's first block of commands builds it.
  const std::string guide = read_file(HALOGRAD_SOURCE_DIR "/docs/guides/browser.md");
  const std::size_t first = guide.find("```sh\n") + 6;
  shell("cp '" HALOGRAD_SOURCE_DIR "'/docs/guides/browser/* .; PATH='" HALOGRAD_BINARY_DIR "/bin':$PATH\n" +
        guide.substr(first, guide.find("```", first) - first));
  CHECK(std::stoi(shell("cat index.html page.js trainer.js build/fashion.mjs build/fashion.wasm | wc -c")) < 500'000);
  const std::string shown =
      shell("python3 '" HALOGRAD_SOURCE_DIR "/test/platforms/open_page.py' . '" HALOGRAD_BINARY_DIR "/test/page.png'");
  CHECK_THAT(shown, Catch::StartsWith("done"));
  CHECK(number_after(shown, "Test accuracy: ") >= 85);
}

TEST_CASE_METHOD(Porter, "a product's inner loop keeps a simulated Arm core busy", "[slow]") {
  if (!has("llvm-mca-22")) return;
  CHECK_THAT(shell(fmt::format("python3 '" HALOGRAD_SOURCE_DIR "/apps/benchmarks/arm/simulate.py' '{}' --command '{}' "
                               "--cores cortex-a76 neoverse-n1 --least 0.85",
                               step_file("mlp"), command)),
             Contains("| mlp |"));
}
