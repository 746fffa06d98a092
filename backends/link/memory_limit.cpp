#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include <fmt/core.h>

#include "backends/link/compile.h"
#include "backends/link/program_table.h"
#include "backends/plan/derived.h"
#include "backends/plan/leaner.h"
#include "backends/plan/recompute.h"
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

/// The default, but with no copies of factors or running results in scratch.
Schedule unpacked_schedule(const Kernel& kernel, const Target& target) {
  return ScheduleSpace(kernel, target).closest({{"pack", 0}, {"pack_rows", 0}, {"chunk_axis", -1}});
}

std::vector<Schedule> unpacked_schedules(const Plan& plan, const Target& target) {
  std::vector<Schedule> schedules;
  schedules.reserve(plan.kernels.size());
  for (const Kernel& kernel : plan.kernels) schedules.push_back(unpacked_schedule(kernel, target));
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

double work_of(const Plan& plan) {
  double work = 0;
  for (const EntryPlan& entry : std::span(plan.entries).subspan(1)) {
    for (const Action& action : entry.actions)
      work += entry.entry.name != derive_entry ? work_of(action, plan.kernels) : 0;
  }
  return work;
}

/// Tries plans, and keeps the quickest that fits.
class Fitter {
public:
  Fitter(const ir::Program& program, std::int64_t limit) : program_(program), limit_(limit) {}

  void try_all(const Target& target, const PlanChooser& choose) {
    const Plan usual = draft_plan(program_, target, {}, choose);
    if (fits(usual, target, choose)) return;
    try_recomputing(usual, target, choose);
    for (const Target& other : leaner_targets(usual, target))
      try_recomputing(draft_plan(program_, other, {}, choose), other, choose);
  }

  bool has_plan() const { return best_.has_value(); }

  Plan result() {
    if (best_) return std::move(*best_);
    throw Error(fmt::format("'{}' does not fit in {} bytes. The smallest size reached is {} bytes, of which {} are "
                            "weights and optimizer state",
                            program_.name, limit_, smallest_, smallest_weights_));
  }

private:
  /// Frees ever more tensors of the fullest entry point. Which plans it goes through does not depend on the limit.
  void try_recomputing(Plan draft, const Target& target, const PlanChooser& choose) {
    constexpr int most_rounds = 4;       // each may compute a tensor once more
    constexpr double least_step = 0.985; // between the plans whose true size is worked out
    constexpr std::size_t last_plans = 6;
    if (work_of(draft) >= best_work_ || fits(draft, target, choose)) return;
    std::vector<Recomputation> entries;
    for (const EntryPlan& entry : draft.entries) entries.emplace_back(entry, draft.kernels);
    std::vector<int> rounds(entries.size());
    const auto fullest = [&] { return std::ranges::max_element(entries, {}, &Recomputation::peak_bytes); };
    const std::int64_t fixed = variable_bytes(draft);
    std::deque<std::vector<EntryPlan>> untried;
    for (bool goes_on = true; goes_on;) {
      const std::int64_t before = fullest()->peak_bytes();
      while (goes_on && static_cast<double>(fullest()->peak_bytes()) > least_step * static_cast<double>(before) - 1) {
        const auto own = fullest();
        if (own->free_one()) continue;
        goes_on = ++rounds[own - entries.begin()] < most_rounds;
        if (goes_on) *own = Recomputation(own->plan(), draft.kernels);
      }
      std::ranges::transform(entries, draft.entries.begin(), &Recomputation::plan);
      if (fixed + fullest()->peak_bytes() <= limit_) {
        if (work_of(draft) >= best_work_ || fits(draft, target, choose)) return;
      } else {
        untried.push_back(draft.entries);
        if (untried.size() > last_plans) untried.pop_front();
      }
    }
    for (; !best_ && !untried.empty(); untried.pop_back()) { // for the message
      draft.entries = std::move(untried.back());
      if (least_memory(draft) < smallest_) fits(draft, target, choose);
    }
  }

  /// With slices of the batch in fusion groups or without, and then with no copies in scratch.
  bool fits(const Plan& draft, Target target, const PlanChooser& choose) {
    constexpr double without_groups = 1.03;
    constexpr double without_packing = 1.5;
    Plan plan = finish_plan(draft, target, choose);
    const auto has_groups = [](const EntryPlan& entry) {
      return std::ranges::any_of(entry.actions, [](const Action& action) { return action.fusion_group >= 0; });
    };
    if (keep_if_best(plan, target, true, work_of(draft))) return true;
    target.fusion_groups = false;
    if (std::ranges::any_of(plan.entries, has_groups)) {
      plan = finish_plan(draft, target, choose);
      if (keep_if_best(plan, target, true, without_groups * work_of(draft))) return true;
    }
    keep_if_best(plan, target, false, without_packing * work_of(draft));
    return false;
  }

  /// Returns whether the plan fits.
  bool keep_if_best(Plan& plan, const Target& target, bool packs, double work) {
    plan.is_bounded = true;
    std::vector<Code> code;
    for (const Kernel& kernel : plan.kernels) {
      const auto [known, is_new] = code_.try_emplace({kernel.identity(), packs});
      if (is_new)
        known->second =
            lower(kernel, packs ? default_schedule(kernel, target) : unpacked_schedule(kernel, target), target)->code();
      code.push_back(known->second);
    }
    const ProgramTable table(plan, code, target);
    if (table.memory_bytes() < smallest_) {
      smallest_ = table.memory_bytes();
      smallest_weights_ = table.program().weights_bytes + table.program().frozen_bytes + table.program().progress_bytes;
    }
    if (table.memory_bytes() <= limit_ && work < best_work_) std::tie(best_, best_work_) = std::pair(plan, work);
    return table.memory_bytes() <= limit_;
  }

  const ir::Program& program_;
  std::int64_t limit_;
  std::map<std::pair<std::string, bool>, Code> code_;
  std::optional<Plan> best_;
  double best_work_ = INFINITY;
  std::int64_t smallest_ = INT64_MAX;
  std::int64_t smallest_weights_ = 0;
};

} // namespace

Plan plan_within(const ir::Program& program, const Target& target, std::int64_t limit, const PlanChooser& choose) {
  Fitter fitter(program, limit);
  fitter.try_all(target, choose);
  if (!fitter.has_plan() && choose) fitter.try_all(target, {});
  return fitter.result();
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
