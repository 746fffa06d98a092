#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "backends/link/compile.h"
#include "backends/link/program_table.h"
#include "backends/plan/derived.h"
#include "backends/plan/passes.h"
#include "halograd/error.h"

namespace halograd::backend {
namespace {

std::vector<Code> code_of(const Plan& plan, const std::vector<Schedule>& schedules, const Target& target) {
  std::vector<Code> code;
  for (std::size_t i = 0; i < schedules.size(); ++i)
    code.push_back(lower(plan.kernels[i], schedules[i], target)->code());
  return code;
}

std::int64_t own_bytes(const Code& code, const Target& target) {
  return std::reduce(code.partial_bytes.begin(), code.partial_bytes.end(), target.threads * code.scratch_bytes);
}

/// The defaults, but with no copies of panels in scratch.
std::vector<Schedule> unpacked_schedules(const Plan& plan, const Target& target) {
  std::vector<Schedule> schedules;
  schedules.reserve(plan.kernels.size());
  for (const Kernel& kernel : plan.kernels) schedules.push_back(ScheduleSpace(kernel, target).closest({{"pack", 0}}));
  return schedules;
}

/// Takes schedules from `leaner`, those that save the most first, and returns whether the plan then fits.
bool give_way(const Plan& plan, std::vector<Schedule>& schedules, const std::vector<Schedule>& leaner,
              const Target& target, std::int64_t limit) {
  std::vector<Code> code = code_of(plan, schedules, target);
  const auto fits = [&] { return ProgramTable(plan, code, target).memory_bytes() <= limit; };
  if (fits()) return true;
  const std::vector<Code> lean = code_of(plan, leaner, target);
  std::vector<int> order = iota_vector(0, std::ssize(code));
  std::ranges::stable_sort(order, {}, [&](int i) { return own_bytes(lean[i], target) - own_bytes(code[i], target); });
  for (const int i : order) {
    if (schedules[i] == leaner[i]) continue;
    schedules[i] = leaner[i];
    code[i] = lean[i];
    if (fits()) return true;
  }
  return false;
}

} // namespace

Plan plan_within(const ir::Program& program, Target target, std::int64_t limit) {
  Plan plan;
  std::vector<Code> code;
  std::int64_t smallest = INT64_MAX;
  const auto fits = [&] {
    smallest = std::min(smallest, ProgramTable(plan, code, target).memory_bytes());
    return smallest <= limit;
  };
  const auto fits_anew = [&] {
    plan = make_plan(program, target);
    plan.is_bounded = true;
    code = code_of(plan, default_schedules(plan, target), target);
    return fits();
  };
  if (fits_anew()) return plan;
  if (target.winograd == Winograd::WhereFaster) target.winograd = Winograd::Never;
  if (fits_anew()) return plan;
  target.keeps_derived = false;
  if (plan.entries.back().entry.name == derive_entry && fits_anew()) return plan;
  target.fusion_groups = false;
  if (fits_anew()) return plan;

  if (std::ranges::any_of(program.entries, [](const ir::EntryPoint& entry) { return !entry.links.empty(); })) {
    const std::int64_t before = ProgramTable(plan, code, target).memory_bytes();
    target.segments_loops = true;
    if (fits_anew()) return plan;
    target.segments_loops = ProgramTable(plan, code, target).memory_bytes() < before;
    if (!target.segments_loops) fits_anew();
  }

  std::size_t turns = 0; // so that the step grows to no more than a few times its length
  for (const EntryPlan& entry : plan.entries) turns += entry.actions.size();
  while (turns-- > 0 && recompute_one(*std::ranges::max_element(plan.entries, {}, peak_bytes), plan.kernels)) {
    if (fits()) return plan;
  }
  code = code_of(plan, unpacked_schedules(plan, target), target);
  if (fits()) return plan;
  const halograd_program sizes = ProgramTable(plan, code, target).program();
  throw Error(
      fmt::format("'{}' does not fit in {} bytes. The smallest size reached is {} bytes, of which {} are weights "
                  "and optimizer state",
                  plan.name, limit, smallest, sizes.weights_bytes + sizes.frozen_bytes + sizes.progress_bytes));
}

int keep_within(const Plan& plan, std::vector<Schedule>& schedules, const Target& target, std::int64_t limit) {
  const std::vector<Schedule> defaults = default_schedules(plan, target);
  const std::vector<Schedule> unpacked = unpacked_schedules(plan, target);
  const std::vector<Schedule> wanted = schedules;
  if (!give_way(plan, schedules, defaults, target, limit)) give_way(plan, schedules, unpacked, target, limit);
  int lost = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) lost += wanted[i] != defaults[i] && wanted[i] != schedules[i] ? 1 : 0;
  return lost;
}

} // namespace halograd::backend
