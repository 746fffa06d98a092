#include "apps/command/launches.h"

namespace halograd::command {

LaunchReport::LaunchReport(const backend::EntryPlan& plan, const std::vector<backend::Kernel>& kernels,
                           const std::vector<backend::Code>& code, const backend::Target& target)
    : architecture_(target.is_cuda() ? backend::gpu::architecture_of(target) : "") {
  const backend::LaunchPlan shared(plan, kernels, code, target);
  std::vector<backend::Code> launched(shared.code.size());
  for (const backend::Action& action : shared.plan.actions) {
    if (action.kernel >= 0) launched[action.kernel] = shared.code[action.kernel];
  }
  const auto resources = backend::gpu::resources_of(launched, target);
  bool may_skip = false;
  for (std::size_t i = 0; i < shared.plan.actions.size(); ++i) {
    const backend::Action& action = shared.plan.actions[i];
    const bool is_check = action.kind == backend::Action::Kind::Check;
    checks_ += is_check ? 1 : 0;
    may_skip |= is_check && action.check.skips;
    has_loops_ |= action.kind == backend::Action::Kind::Loop;
    if (action.kernel < 0) continue;
    const auto is_kernel = [&](int member) { return plan.actions[member].kernel >= 0; };
    for (std::size_t stage = 0; stage < launched[action.kernel].stages.size(); ++stage) {
      for (const int member : shared.members[i]) by_action_.emplace(member, launches_.size());
      launches_.push_back({launched[action.kernel].stages[stage], resources[action.kernel][stage],
                           static_cast<std::size_t>(std::ranges::count_if(shared.members[i], is_kernel))});
    }
  }
  checks_ += may_skip ? 1 : 0;
}

void LaunchReport::add_those_of(int action, Result& result) const {
  for (auto [found, end] = by_action_.equal_range(action); found != end; ++found) {
    const auto& [stage, used, kernels] = launches_[found->second];
    result.json["kernels"].back()["launches"].push_back(
        {{"launch", found->second},
         {"grid", stage.tasks},
         {"threads", stage.threads},
         {"registers", used.registers},
         {"registers_estimated", !used.assembled},
         {"spilled_bytes", used.assembled ? nlohmann::json(used.spilled_bytes) : nullptr},
         {"shared_bytes", stage.shared_bytes}});
    result.line("{:8}launch {}{}: grid {} x {} threads, {}{} registers, {} shared{}", "", found->second,
                kernels > 1 ? fmt::format(", of {} kernels", kernels) : "", stage.tasks, stage.threads,
                used.assembled ? "" : "about ", used.registers, size_text(stage.shared_bytes),
                used.spilled_bytes > 0 ? fmt::format(", {} spilled", size_text(used.spilled_bytes)) : "");
  }
}

void LaunchReport::add_total(Result& result) const {
  const bool is_assembled = std::ranges::any_of(launches_, [](const Launch& one) { return one.resources.assembled; });
  result.json["launches"] = launches_.size() + checks_;
  if (is_assembled) result.json["assembled_for"] = architecture_;
  result.line("launches: {}, of which {} are checks{}{}", launches_.size() + checks_, checks_,
              has_loops_ ? "; those in a loop count once" : "",
              is_assembled ? "; registers are those for " + architecture_ : "");
}

} // namespace halograd::command
