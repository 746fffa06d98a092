#pragma once

#include <fmt/format.h>

#include "support/process.h"
#include "test/integration/shipper.h"

namespace halograd::test {

#define PLATFORM_APP HALOGRAD_SOURCE_DIR "/test/platforms/app"

inline constexpr const char* replay_source = HALOGRAD_SOURCE_DIR "/test/integration/replay.c";

struct Platform {
  std::string target;
  Words tools;
  std::string configure; ///< a command that takes CMake's arguments
  std::string launcher;
  std::string suffix; ///< of a program
};

inline const Platform windows = {"x86-64-windows-avx2",
                                 {"x86_64-w64-mingw32-g++-posix", "wine"},
                                 "cmake --toolchain '" PLATFORM_APP "/mingw.cmake'",
                                 "WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= LC_ALL=C.UTF-8 "
                                 "WINEPREFIX='" HALOGRAD_BINARY_DIR "/test/wine' wine",
                                 ".exe"};
inline const Platform web = {"wasm-32-wasmrt-wasm_simd128", {"emcmake", "node"}, "emcmake cmake", "node", ".js"};
/// There is no NDK here. This has its Clang, libc++ and LLD, with musl in place of Bionic.
inline const Platform android = {"arm-64-android",
                                 {"zig", "llvm-ar-22", "qemu-aarch64"},
                                 "cmake --toolchain '" PLATFORM_APP "/zig.cmake' -DZIG_TARGET=aarch64-linux-musl",
                                 "qemu-aarch64 -cpu cortex-a76"};
inline const Platform mac = {
    "arm-64-osx", {"zig", "llvm-ar-22"}, "cmake --toolchain '" PLATFORM_APP "/zig.cmake' -DZIG_TARGET=aarch64-macos"};

/// A user who builds generated projects with another system's toolchain.
class Porter : public Shipper {
public:
  bool can_use(const Platform& platform) {
    if (!std::ranges::all_of(platform.tools, [&](const std::string& tool) { return has(tool); })) return false;
    if (platform.target != windows.target) return true;
    const FileLock lock(HALOGRAD_BINARY_DIR "/test/wine.lock"); // Wine's first run makes its folder, and must be alone
    shell(platform.launcher + " cmd /c exit");
    return true;
  }

  /// Builds an app around the libraries in the folder that is named after the target. Returns the program's path.
  std::string build(const Platform& platform, const std::string& sources = replay_source,
                    const std::string& libraries = "app", const std::string& flags = "") {
    const std::string printed = shell(fmt::format(
        "{0} -S '" PLATFORM_APP "' -B build-{1} -G Ninja -DFOLDER=\"$PWD/{1}\" '-DSOURCES={2}' '-DLIBRARIES={3}' {4}; "
        "cmake --build build-{1}",
        platform.configure, platform.target, sources, libraries, flags));
    CHECK_THAT(printed, !Catch::Contains("warning:"));
    return fmt::format("build-{}/program{}", platform.target, platform.suffix);
  }

  void compile(const Platform& platform, const std::string& step, const Words& flags = {"--name", "app"}) {
    result(Words{"compile", step, "--target", platform.target, "-o", platform.target} + flags);
  }
};

} // namespace halograd::test
