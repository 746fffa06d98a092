// Projects outside the checkout.

#include "test/integration/shipper.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

namespace {

class Outsider : public Shipper {
public:
  Outsider() { shell(fmt::format("cp -r '{}' project", tutorial)); }

  void install() {
    shell("'" CMAKE "' --install '" HALOGRAD_BINARY_DIR "' --prefix installed; mv installed 'moved here'");
  }

  /// Where the system allows a private mount, the line cannot see the checkout, its build or the user's cache.
  std::string without_checkout(const std::string& line) {
    const bool can_hide =
        run({"--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", "project"}, "unshare").status == 0;
    if (!can_hide) WARN("the system allows no private mount, so the checkout stays in reach");
    const std::string hiding = R"(for d in ')" HALOGRAD_BINARY_DIR R"(' ')" HALOGRAD_SOURCE_DIR R"(' ~/.cache/halograd
      do [ ! -d "$d" ] || mount -t tmpfs none "$d"; done
    )";
    write_file("script", (can_hide ? hiding : "") +
                             R"(export HALOGRAD_CACHE=$PWD/cache PATH="$PWD/moved here/bin:$PATH"; )" + line);
    return shell(std::string(can_hide ? "unshare --map-root-user --mount " : "") + "sh -e script");
  }

  static void edit(const std::string& path, const std::string& from, const std::string& to) {
    std::string text = read_file(path);
    write_file(path, text.replace(text.find(from), from.size(), to));
  }
};

} // namespace

TEST_CASE_METHOD(Outsider, "an installed package is moved, and an outside project builds, tunes and trains with it",
                 "[slow]") {
  install();
  for (const char* folder : {HALOGRAD_SOURCE_DIR "/", HALOGRAD_BINARY_DIR "/"})
    CHECK(run({"-rIlF", folder, "moved here"}, "grep").out.empty());
  CHECK_THAT(shell("readelf -d 'moved here/bin/halograd' | grep PATH"), Contains("[$ORIGIN/../lib/halograd]"));

  edit("project/CMakeLists.txt", "rings.cpp", "rings.cpp SCHEDULES rings.schedules");
  without_checkout(
      "halograd tune project/rings.cpp --trials 2; halograd schedules project/rings.cpp -o project/rings.schedules");
  const std::string build = "'" CMAKE "' --build build";
  CHECK_THAT(without_checkout("'" CMAKE "' -S project -B build -G Ninja; " + build + "; build/train-rings"),
             Contains("the restored model agrees") && Contains("of them from ") && !Contains("warning"));
  CHECK_THAT(without_checkout(build), !Contains("librings.a"));

  write_file("project/rings.schedules", read_file("project/rings.schedules") + "# changed\n");
  CHECK_THAT(without_checkout(build), Contains("librings.a") && !Contains("warning"));
  edit("project/rings.cpp", "{32, 2}", "{24, 2}");
  CHECK_THAT(without_checkout(build + "; build/train-rings"),
             Contains("the step no longer has this kernel") && Contains("the restored model agrees"));
  edit("project/CMakeLists.txt", "rings.schedules", "rings.schedules STRICT");
  CHECK_THAT(without_checkout(build + " || echo it failed"), Contains("does not match") && Contains("it failed"));
}

TEST_CASE_METHOD(Outsider, "a project names a machine's file and a new database, and a missing value is an error") {
  install();
  result({"hardware", "--threads", "1", "-o", "project/board.json"});
  const std::string configure = "'" CMAKE "' -S project -B build -G Ninja -DCMAKE_PREFIX_PATH=\"$PWD/moved here\"";
  edit("project/CMakeLists.txt", "SOURCES rings.cpp",
       fmt::format("STEP \"{}\" HARDWARE board.json DATABASE new/rings.db MAX_MEMORY", step_file("tiny_small")));
  CHECK_THAT(run({"-c", configure}, "sh").err, Contains("has no value for MAX_MEMORY"));
  edit("project/CMakeLists.txt", "MAX_MEMORY", "");
  const std::string build = "'" CMAKE "' --build build --target rings.update";
  shell(configure + "; " + build);
  write_file("project/board.json", "{}");
  CHECK_THAT(run({"-c", build}, "sh").out, Contains("board.json: this is not a usable hardware file"));
}

#if defined(__x86_64__)
TEST_CASE_METHOD(Outsider, "an outside project is cross-compiled for AArch64, with its step made on this machine",
                 "[slow]") {
  if (!has("aarch64-linux-gnu-g++") || !has("qemu-aarch64")) return;
  install();
  edit("project/CMakeLists.txt", "rings.cpp", "rings.cpp SINGLE_THREADED");
  CHECK_THAT(
      shell("'" CMAKE "' -S project -B build -G Ninja -DCMAKE_PREFIX_PATH=\"$PWD/moved here\" "
            "-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc "
            "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++; '" CMAKE "' --build build; "
            "qemu-aarch64 -L /usr/aarch64-linux-gnu build/train-rings"),
      Contains("the restored model agrees"));
}
#endif

TEST_CASE_METHOD(Outsider, "a CPack archive holds a command that works where it is unpacked", "[slow]") {
  shell("'" CPACK "' --config '" HALOGRAD_BINARY_DIR "/CPackConfig.cmake' -B archive; mkdir 'moved here'; "
        "tar -xf archive/halograd-*.tar.gz -C 'moved here' --strip-components 1");
  CHECK_THAT(without_checkout("halograd explain project/rings.cpp"), Contains("rings, entry point train"));
  CHECK_THAT(without_checkout("'" CMAKE "' -S project -B build -G Ninja; '" CMAKE "' --build build; build/train-rings"),
             Contains("the restored model agrees"));
  CHECK_THAT(
      without_checkout("halograd compile project/rings.cpp --hardware cortex-a76 --target arm-64-android -o out"),
      Contains("compiled for arm-64-android"));
}

TEST_CASE_METHOD(Outsider, "an outside project fetches halograd from a git URL", "[slow]") {
  if (!has("git")) return;
  shell("mkdir origin; for part in CMakeLists.txt cmake third_party support dsl backends costmodel autotuner apps; do "
        "cp -r '" HALOGRAD_SOURCE_DIR "'/$part origin; done; cd origin; git init -q -b main; git add .; "
        "git -c user.name=test -c user.email=test@example.invalid commit -qm Start");
  edit("project/CMakeLists.txt", "find_package(halograd REQUIRED)",
       fmt::format("include(FetchContent)\nFetchContent_Declare(halograd GIT_REPOSITORY file://{} GIT_TAG main)\n"
                   "FetchContent_MakeAvailable(halograd)",
                   std::filesystem::absolute("origin").string()));
  CHECK_THAT(
      shell("'" CMAKE "' -S project -B build -G Ninja; '" CMAKE "' --build build -j $(nproc); build/train-rings"),
      Contains("the restored model agrees"));
}

TEST_CASE_METHOD(Outsider, "source that does not build, fails or writes no step is named, with the cause") {
  write_file("broken.cpp", "int main() { return missing; }");
  CHECK_THAT(failure({"tune", "broken.cpp"}), Contains("broken.cpp: it does not build") && Contains("missing"));
  write_file("silent.cpp", "int main() {}");
  CHECK_THAT(failure({"tune", "silent.cpp"}), Contains("must call halograd::step_main"));
  edit("project/rings.cpp", R"("label", {64})", R"("label", {64, 5})");
  CHECK_THAT(failure({"tune", "project/rings.cpp"}), Contains("its program failed") && Contains("rings.cpp:"));
  CHECK_THAT(failure({"tune", "absent.cpp"}), Contains("absent.cpp: cannot read"));
}
