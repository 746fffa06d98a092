// Estimates order and prefer schedules, and never decide which ones are legal.

#include <catch2/catch.hpp>

#include "apps/workloads/workloads.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::backend;
using namespace halograd::testing;

namespace {

/// Draws from all legal values, and counts the draws that the estimates would not have offered.
Schedule any_legal(const Kernel& kernel, const Target& target, std::mt19937_64& random, int& implausible) {
  return make_schedule(kernel, target, [&](const Choice& choice) {
    REQUIRE(std::ranges::all_of(choice.values, [&](std::int64_t value) { return choice.is_legal(value); }));
    const std::size_t n = random() % (choice.legal.size() + choice.legal_up_to);
    const auto value =
        n < choice.legal.size() ? choice.legal[n] : static_cast<std::int64_t>(n - choice.legal.size() + 1);
    implausible += std::ranges::binary_search(choice.values, value) ? 0 : 1;
    return value;
  });
}

} // namespace

TEST_CASE("what is legal does not change with the inputs of the estimates") {
  Target one = make_target(GENERATE("x86-64-linux-avx2", "cuda"));
  if (one.gpu) one.gpu = usual_gpu(true);
  Target other = one;
  std::tie(one.threads, one.l1_bytes, one.l2_bytes) = std::tuple(8, 48 << 10, 2 << 20);
  std::tie(other.threads, other.l1_bytes, other.l2_bytes) = std::tuple(1, 1 << 10, 8 << 10);
  if (other.gpu) other.gpu = {.units = 2, .warp = 64, .block_registers = 8192, .unit_shared_bytes = 64 << 10};
  int changed_defaults = 0;
  int implausible = 0;
  for (const char* name : {"cnn", "shortlist"}) {
    for (const Kernel& kernel : make_plan(workloads::by_name(name).program(), one, {"train"}).kernels) {
      CAPTURE(kernel.text());
      changed_defaults += default_schedule(kernel, one) != default_schedule(kernel, other) ? 1 : 0;
      // Equal random numbers give equal schedules only if both spaces have the same legal values.
      std::mt19937_64 first(implausible);
      std::mt19937_64 second = first;
      for (int i = 0; i < 3; ++i)
        REQUIRE(to_string(any_legal(kernel, one, first, implausible)) ==
                to_string(any_legal(kernel, other, second, implausible)));
    }
  }
  CHECK((changed_defaults > 0 && implausible > 0));
}

TEST_CASE("legal schedules that the estimates would not offer match the interpreter", "[gpu]") {
  const Step step = workloads::by_name(GENERATE("cnn_small", "shortlist_small"));
  std::mt19937_64 random(1);
  int implausible = 0;
  const auto draw = [&](const Kernel& kernel, const Target& target) {
    return any_legal(kernel, target, random, implausible);
  };
  Compiled compiled(step, usual_target(), draw, {.entries = {"train"}});
  require_agreement(step, compiled, 2, -1, 2e-3);
  CHECK(implausible > 0);
}
