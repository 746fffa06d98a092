// What a machine gives a process: instruction sets, cores, CPU time and a cache.

#include <fmt/core.h>

#include "apps/command/core_share.h"
#include "backends/runtime/host/team.h"
#include "backends/runtime/system/processor.h"
#include "backends/runtime/system/system.h"
#include "backends/target/this_machine.h"
#include "test/autotuner/problem.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using Catch::VectorContains;

namespace {

void put(const std::filesystem::path& path, std::string_view text) {
  std::filesystem::create_directories(path.parent_path());
  write_file(path, text);
}

std::vector<std::filesystem::path> cached_objects() {
  std::vector<std::filesystem::path> objects;
  for (const auto& file : std::filesystem::directory_iterator("cache")) {
    if (file.path().filename().string().find(".v1.") == 32) objects.push_back(file.path());
  }
  return objects;
}

std::string compile_line(const std::string& step, const std::string& flags = "") {
  return fmt::format("HALOGRAD_CACHE=cache '{}' compile '{}' --name app {}", User::command, step_file(step), flags);
}

} // namespace

TEST_CASE("a target needs all that LLVM may use for it") {
  const auto needs = [](const std::string& name) { return make_target(name).features; };
  const auto needs_all = [&](const std::string& name, const Words& flags) {
    for (const std::string& flag : flags) CHECK_THAT(needs(name), VectorContains(flag));
  };
  CHECK(needs("x86-64-linux").empty());
  CHECK(needs("arm-64-linux").empty());
  needs_all("x86-64-linux-sse41", {"ssse3"});
  needs_all("x86-64-linux-avx2", {"abm", "bmi1", "bmi2", "f16c", "fma", "movbe", "popcnt", "sse4_2"});
  needs_all("x86-64-linux-fma", {"fma", "avx"});
  needs_all("x86-64-linux-avx-f16c-fma4", {"f16c", "fma4"});
  needs_all("x86-64-linux-avx512_knl", {"avx512f", "avx2"});
  needs_all("x86-64-linux-avx512_zen4", {"avx512_bitalg", "avx512_vbmi2", "avx512_vpopcntdq", "gfni", "sse4a"});
  needs_all("x86-64-linux-avx512_zen5", {"avx_vnni", "sse4a"});
  needs_all("x86-64-linux-avx512_sapphirerapids", {"avx512_fp16", "gfni"});
  needs_all("x86-64-linux-avx10_1-vector_bits_256", {"avx512_fp16", "avx512vl"});
  needs_all("x86-64-linux-x86apx", {"apx"});
  needs_all("arm-64-linux-arm_fp16-arm_dot_prod", {"asimdhp", "asimddp"});
  needs_all("arm-64-linux-armv86a", {"asimdrdm", "frint", "i8mm"});
  needs_all("arm-64-linux-sve2-vector_bits_128", {"sve", "sve2", "sve_128"});
  CHECK_THAT(needs("x86-64-linux-avx512_sapphirerapids"), !VectorContains(std::string("sse4a")));
  // Databases are filed under these names.
  CHECK(make_target("x86-64-linux-avx2").halide == "x86-64-linux-avx-avx2-fma-sse41");
  CHECK_THAT(make_target("x86-64-linux-avx512_sapphirerapids").halide, Contains("zen4") && !Contains("zen5"));
}

#if defined(__x86_64__)
TEST_CASE("the processor's flags are those that Linux lists") {
  const std::string listed = " " + this_machine::facts({"flags"}).at(0) + " ";
  for (const std::string& flag : make_target("x86-64-linux-avx512_zen5-avx512_sapphirerapids-fma4").features) {
    CAPTURE(flag);
    CHECK((halograd_processor_has(flag.c_str()) != 0) == (listed.find(" " + flag + " ") != std::string::npos));
  }
  CHECK(make_target().runs_here);
}
#endif

TEST_CASE_METHOD(User, "the CPU quota is the least of a control group and those above it") {
  CHECK(!runtime::os::cpu_quota("."));
  SECTION("version 2") {
    put("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda rw\n"
                               "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    put("proc/self/cgroup", "0::/pod/box\n");
    put("sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/other/cpu.max", "10000 100000\n");
    CHECK(!runtime::os::cpu_quota("."));
    put("sys/fs/cgroup/pod/box/cpu.max", "400000 100000\n");
    CHECK(runtime::os::cpu_quota(".") == 4);
    put("sys/fs/cgroup/pod/cpu.max", "75000 50000\n");
    CHECK(runtime::os::cpu_quota(".") == 1.5);
    put("proc/self/cgroup", "0::/\n"); // in a namespace of its own
    put("sys/fs/cgroup/cpu.max", "200000 100000\n");
    CHECK(runtime::os::cpu_quota(".") == 2);
  }
  SECTION("version 1, with only the container's part mounted") {
    put("proc/self/mountinfo", "30 22 0:26 /a\\134x2db /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
                               "31 22 0:27 /a\\134x2db /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
                               "32 22 0:28 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw\n");
    put("proc/self/cgroup", "3:cpuset:/elsewhere\n2:cpu,cpuacct:/a\\x2db/job\n0::/\n");
    for (const std::string group : {"sys/fs/cgroup/cpu,cpuacct/", "sys/fs/cgroup/cpu,cpuacct/job/"}) {
      put(group + "cpu.cfs_period_us", "100000\n");
      put(group + "cpu.cfs_quota_us", "-1\n");
    }
    CHECK(!runtime::os::cpu_quota("."));
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
    CHECK(runtime::os::cpu_quota(".") == 3);
    put("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n");
    CHECK(runtime::os::cpu_quota(".") == 0.5);
  }
}

TEST_CASE("ranks divide the cores that their job may use") {
  // On a machine of 64 cores, the threads of the first of the ranks that have these ranges of cores.
  const auto threads = [](const std::vector<std::pair<int, int>>& ranges, std::optional<double> quota = {}) {
    std::vector<int> own(64);
    std::vector<int> users(64);
    std::fill(own.begin() + ranges[0].first, own.begin() + ranges[0].second, 1);
    for (const auto& [first, end] : ranges) {
      for (int core = first; core < end; ++core) ++users[core];
    }
    return command::cores_of_rank(own, users, quota, static_cast<int>(ranges.size()));
  };
  CHECK(threads({{0, 64}, {0, 64}}) == 32);
  CHECK(threads({{8, 16}, {8, 16}, {8, 16}, {8, 16}}) == 2);
  CHECK(threads({{0, 6}, {0, 6}, {0, 6}}) == 2);
  CHECK(threads({{0, 8}, {8, 16}}) == 8);
  CHECK(threads({{0, 8}, {0, 8}, {32, 40}, {32, 40}}) == 4);
  CHECK(threads({{0, 1}, {0, 1}}) == 1);
  CHECK(threads({{0, 64}, {0, 64}}, 6) == 3);
  CHECK(threads({{0, 64}, {0, 64}}, 0.5) == 1);
  CHECK(command::allowed_cores().at(sched_getcpu()) == 1);
}

TEST_CASE_METHOD(User, "a damaged file in the cache is built again") {
  const std::string line = compile_line("tiny_small", GENERATE("-o out", "-o out --target opencl"));
  shell(line);
  const std::string library = read_archive("out/libapp.a");
  const std::vector<std::filesystem::path> objects = cached_objects();
  REQUIRE(objects.size() >= 5);
  std::vector<std::string> whole;
  for (const std::filesystem::path& object : objects) whole.push_back(read_file(object));
  std::string flipped = whole[0];
  flipped[flipped.size() / 2] ^= 1;
  write_file(objects[0], flipped);
  write_file(objects[1], whole[1].substr(0, whole[1].size() / 2));
  write_file(objects[2], std::string(whole[2].size(), '\0'));
  write_file(objects[3], "");
  write_file(objects[4], whole[0]);
  shell(line);
  CHECK((read_archive("out/libapp.a") == library));
  for (std::size_t i = 0; i < objects.size(); ++i) CHECK((read_file(objects[i]) == whole[i]));
}

TEST_CASE_METHOD(User, "the cache keeps within its limit, also while other commands use it") {
  const std::string stale = "cache/" + std::string(32, 'a') + ".o";
  put(stale, std::string(2'000'000, 'x'));
  put("cache/mine.o", std::string(2'000'000, 'x'));
  shell("HALOGRAD_CACHE_MB=1 " + compile_line("tiny_small", "-o first"));
  CHECK(!std::filesystem::exists(stale));
  CHECK(!cached_objects().empty());

  const std::string line = "HALOGRAD_CACHE_MB=0.005 " + compile_line("tiny_small");
  shell(fmt::format("{0} -o other --batch-size 3 & other=$!; {0} -o second; wait $other", line));
  CHECK((read_archive("second/libapp.a") == read_archive("first/libapp.a")));
  std::uintmax_t bytes = 0;
  for (const std::filesystem::path& object : cached_objects()) bytes += std::filesystem::file_size(object);
  CHECK(bytes <= 5000);
  CHECK(std::filesystem::exists("cache/mine.o"));
  CHECK_THAT(run({"-c", "HALOGRAD_CACHE_MB=1GB " + compile_line("tiny_small", "-o out")}, "sh").err,
             Contains("HALOGRAD_CACHE_MB is '1GB'"));
}
