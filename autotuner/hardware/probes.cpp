#include "autotuner/hardware/hardware.h"
#include "backends/link/executable.h"
#include "halograd/dsl.h"
#include "support/statistics.h"

namespace halograd::tuning {
namespace {

/// The fastest of the calls of the entry point "probe" in a short while.
double fastest_call(const Step& step, const backend::Target& target) {
  const backend::Plan plan = backend::make_plan(step.program(), target);
  const backend::Executable executable(plan, target, default_schedules(plan, target));
  runtime::Instance instance(executable.program(), {.threads = target.threads});
  const int entry = plan.entry_number("probe");
  double fastest = INFINITY;
  int calls = 0;
  for (const double end = now() + 0.05; calls < 3 || now() < end; ++calls) {
    const double start = now();
    if (instance.run(entry, nullptr, 0, nullptr) != HALOGRAD_OK) throw InternalError(instance.error());
    fastest = std::min(fastest, now() - start);
  }
  return fastest;
}

} // namespace

double probe_flops(const backend::Target& target, int rows) {
  constexpr int side = 192;
  rows *= target.threads;
  Step step("flops");
  const Tensor a = step.state("a", {rows, side}, f32, init::ones());
  const Tensor b = step.state("b", {side, side}, f32, init::ones());
  step.entry("probe").assign(step.state("product", {rows, side}), matmul(a, b));
  return 2.0 * rows * side * side / fastest_call(step, target);
}

double probe_bandwidth(const backend::Target& target, double bytes) {
  Step step("bandwidth");
  const Tensor x = step.state("x", {static_cast<std::int64_t>(bytes) / 4});
  step.entry("probe").assign(x, x + 1);
  return 2 * bytes / fastest_call(step, target);
}

} // namespace halograd::tuning
