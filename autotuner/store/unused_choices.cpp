#include <map>
#include <set>

#include <fmt/core.h>

#include "autotuner/store/database.h"
#include "support/digest.h"

namespace halograd::tuning {
namespace {

using KernelsByDigest = std::map<std::string, const backend::Kernel*>;

KernelsByDigest by_digest(const backend::Plan& plan) {
  KernelsByDigest kernels;
  for (const backend::Kernel& kernel : plan.kernels) kernels.emplace(digest(kernel.text()), &kernel);
  return kernels;
}

/// The entry points with a kernel that the step did not have when it was tuned on this machine.
std::set<int> changed_entries(const Database& database, const backend::Plan& plan) {
  std::set<int> changed;
  for (int entry = 0; entry < std::ssize(plan.entries); ++entry) {
    const std::set<std::string> tuned = database.tuned_kernels(plan.name, entry);
    if (!std::ranges::includes(tuned, kernels_of(plan, entry))) changed.insert(entry);
  }
  return changed;
}

/// The choices that were made for the step's entry points in `plan`. Databases before version 3 do not say which step
/// a choice is for. Until the step is tuned again, all of theirs count if one has the shape of one of its kernels.
std::vector<StoredChoice> choices_of_step(const Database& database, const backend::Plan& plan) {
  std::vector<StoredChoice> choices = database.choices_for(plan.name);
  std::set<std::string> shapes;
  for (const backend::Kernel& kernel : plan.kernels) {
    if (kernel.rank() > 0) shapes.insert(kernel.shape_text());
  }
  const bool claims_unowned =
      std::ranges::none_of(choices, [](const StoredChoice& one) { return one.entry && one.is_for_this_machine; }) &&
      std::ranges::any_of(choices, [&](const StoredChoice& one) { return !one.entry && shapes.contains(one.shape); });
  std::erase_if(choices, [&](const StoredChoice& one) {
    return one.entry ? *one.entry >= std::ssize(plan.entries) || kernels_of(plan, *one.entry).empty() : !claims_unowned;
  });
  return choices;
}

bool is_gpu_target(const std::string& halide) {
  return halide.find("-cuda") != std::string::npos || halide.find("-opencl") != std::string::npos;
}

} // namespace

std::vector<UnusedChoices> unused_choices(const Database& database, const backend::Plan& plan,
                                          const std::function<backend::Plan()>& whole_plan) {
  const std::vector<StoredChoice> choices = choices_of_step(database, plan);
  if (choices.empty()) return {};
  const bool has_own = std::ranges::any_of(choices, &StoredChoice::is_for_this_machine);
  const KernelsByDigest kernels = by_digest(plan);
  const std::set<int> changed = changed_entries(database, plan);
  std::optional<backend::Plan> whole;
  KernelsByDigest all_kernels;

  // Empty if the choice applies, or has been superseded.
  const auto reason_against = [&](const StoredChoice& choice) -> std::string {
    if (!choice.is_for_this_machine) {
      if (has_own || is_gpu_target(choice.target) != database.target().gpu.has_value()) return "";
      return fmt::format("they are for {} with {} threads on {}", choice.target, choice.threads, choice.processor);
    }
    if (const auto kernel = kernels.find(choice.kernel); kernel != kernels.end()) {
      if (database.choice(*kernel->second)) return "";
      return choice.lowering == backend::lowering_version ? "their schedules are no longer legal"
                                                          : "another release of halograd lowered their schedules";
    }
    if (choice.entry)
      return changed.contains(*choice.entry) ? "the step, its flags or halograd have changed their kernels" : "";
    if (!whole) all_kernels = by_digest(whole.emplace(whole_plan()));
    return all_kernels.contains(choice.kernel) ? "" : "their kernels have changed, or are another step's";
  };

  std::map<std::string, std::set<std::string>> names;
  for (const StoredChoice& choice : choices) {
    if (const std::string reason = reason_against(choice); !reason.empty())
      names[reason].insert(fmt::format("{} {} [{:.8}]", choice.type, choice.shape, choice.kernel));
  }
  std::vector<UnusedChoices> unused;
  for (const auto& [reason, own] : names) unused.push_back({reason, {own.begin(), own.end()}});
  return unused;
}

} // namespace halograd::tuning
