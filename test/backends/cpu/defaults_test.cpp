// What default schedules make of matrix products whose widths are not round.

#include <regex>

#include <catch2/catch.hpp>

#include "backends/cpu/space.h"
#include "support/files.h"
#include "support/process.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::backend;
using namespace halograd::testing;

namespace {

/// A named target has this machine's caches, on which the defaults depend.
Target fixed_avx2() {
  Target target = make_target("x86-64-linux-avx2", 1);
  target.l1_bytes = 32 << 10;
  target.l2_bytes = 512 << 10;
  return target;
}

Kernel inputs_product(std::int64_t rows, std::int64_t inner, std::int64_t columns) {
  Step step("product");
  step.output("y", matmul(step.fixed_input("a", {rows, inner}), step.fixed_input("b", {inner, columns})));
  return kernels_of(step, ir::predict_entry).at(0);
}

cpu::Tiling default_tiling(std::int64_t rows, std::int64_t inner, std::int64_t columns) {
  const Kernel kernel = inputs_product(rows, inner, columns);
  const Target target = fixed_avx2();
  return cpu::Space(kernel, target).decide([](const Choice& choice) { return choice.preferred; });
}

} // namespace

TEST_CASE("by default a panel is packed if it is used often and its rows have gaps or straddle cache lines") {
  CHECK(default_tiling(500, 784, 200).pack);
  CHECK(default_tiling(96, 40, 100).pack);
  CHECK(!default_tiling(500, 784, 16).pack);
  CHECK(!default_tiling(12, 784, 200).pack);
}

TEST_CASE("a long reduction gets a narrow tile by default, even if a wide one would have no ragged edge") {
  CHECK(default_tiling(500, 100, 200).tile.back() == 5);
  CHECK(default_tiling(500, 784, 200).tile.back() < 5);
}

TEST_CASE("the sums of a tile with a short vector stay in registers of their own width") {
  const Kernel kernel = inputs_product(14, 64, GENERATE(12, 20, 36));
  const Target target = fixed_avx2();
  const TemporaryFolder folder;
  lower(kernel, default_schedule(kernel, target), target)->write_assembly(folder.path() / "kernel.s");
  const std::string assembly = read_file(folder.path() / "kernel.s");
  CAPTURE(kernel.text());
  CHECK(std::regex_search(assembly, std::regex(R"(vfmadd\w+\s+\S+ %xmm)")));
  CHECK(!std::regex_search(assembly, std::regex(R"(vblendps|(16|32)-byte Spill)")));
}

TEST_CASE("a kernel prefetches into every cache, since it uses the lines again") {
  const auto [name, instruction] = GENERATE(table<std::string, std::string>(
      {{"x86-64-linux-sse41", "prefetcht0"}, {"x86-64-linux-avx2", "prefetcht0"}, {"arm-64-linux", "pldl1keep"}}));
  const Target target = make_target(name, 1);
  const Kernel kernel = inputs_product(24, 40, 32);
  const Schedule schedule = closest_schedule(kernel, target, parse_schedule("fetch_results=1"));
  const TemporaryFolder folder;
  lower(kernel, schedule, target)->write_assembly(folder.path() / "kernel.s");
  CHECK_THAT(read_file(folder.path() / "kernel.s"),
             Catch::Contains(instruction) && !Catch::Contains("prefetchnta") && !Catch::Contains("pldl1strm"));
}
