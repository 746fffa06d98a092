// Seeded random programs: random operators on random shapes, trained under random schedules.

#include <catch2/catch.hpp>

#include "test/support/compiled.h"
#include "test/support/loop_maker.h"
#include "test/support/program_maker.h"

using namespace halograd;
using namespace halograd::testing;

namespace {

/// With a small cache, and Winograd's method wherever it fits, so that small programs are planned as large ones are.
void check_as_if_large(int seed) {
  CAPTURE(seed);
  backend::Target target = backend::make_target("host");
  target.threads = 2;
  target.l2_bytes = 4 << 10;
  target.winograd = backend::Winograd::Always;
  const Step step = ProgramMaker(seed).make(8);
  Compiled compiled(step, target, drawing(seed % 2 == 0 ? 0 : seed), {.entries = {"train"}});
  require_agreement(step, compiled, 2, -1, 1e-3);
}

void check_loops(int seed) {
  CAPTURE(seed);
  const Step step = LoopMaker(seed).make(1 + seed % 6, 1);
  Compiled compiled(step, seed % 4 == 0 ? 0 : seed);
  require_agreement(step, compiled, 2, -1, 1e-3);
}

} // namespace

TEST_CASE("random programs match the interpreter") {
  const int seed = GENERATE(range(1, 13));
  CAPTURE(seed);
  const Step step = ProgramMaker(seed).make(1);
  Compiled compiled(step, seed % 4 == 0 ? 0 : seed);
  require_agreement(step, compiled, 2, -1, 1e-3);
}

TEST_CASE("random loops match the interpreter") { check_loops(GENERATE(range(1, 7))); }

TEST_CASE("many random loops match the interpreter", "[.slow]") { check_loops(GENERATE(range(7, 60))); }

TEST_CASE("random loops match the interpreter on a GPU", "[.][gpu-operators]") { check_loops(GENERATE(range(1, 7))); }

TEST_CASE("random fusion groups match the interpreter") { check_as_if_large(GENERATE(range(20, 26))); }

TEST_CASE("many random fusion groups match the interpreter", "[.slow]") { check_as_if_large(GENERATE(range(26, 140))); }
