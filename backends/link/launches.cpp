#include "backends/link/launches.h"

#include <oneapi/tbb/parallel_for.h>

#include "backends/gpu/launch.h"

namespace halograd::backend {

LaunchPlan::LaunchPlan(const EntryPlan& own, std::vector<Kernel> own_kernels, const std::vector<Code>& own_code,
                       const Target& target)
    : kernels(std::move(own_kernels)), code(own_code) {
  gpu::JoinedPlan joined = gpu::join_launches(own, kernels, own_code, target);
  plan = std::move(joined.plan);
  std::map<std::string, int> numbers;
  std::vector<const gpu::SharedLaunch*> distinct;
  for (std::size_t i = 0; i < plan.actions.size(); ++i) {
    std::vector<int>& inside = members.emplace_back(1, joined.origins[i]);
    const std::optional<gpu::SharedLaunch>& launch = joined.launches[i];
    if (!launch) continue;
    for (const gpu::Chain& chain : launch->chains)
      std::ranges::transform(chain, std::back_inserter(inside), &gpu::Member::action);
    std::ranges::transform(launch->tail, std::back_inserter(inside), &gpu::Member::action);
    std::ranges::sort(inside);
    inside.erase(std::unique(inside.begin(), inside.end()), inside.end());

    gpu::Parameters parameters(*launch, plan.storage);
    const auto [known, is_new] = numbers.emplace(signature_of(*launch, plan.storage), kernels.size());
    if (is_new) {
      kernels.push_back({.buffers = parameters.buffers});
      distinct.push_back(&*launch);
    }
    plan.actions[i].kernel = known->second;
    plan.actions[i].storage = std::move(parameters.storage);
  }
  for (Storage& storage : plan.storage) storage.bytes = storage.chip_offset ? 0 : storage.bytes;
  code.resize(kernels.size(), {.stages = {{}}});
  if (own_code.empty() || (!own_code.front().source && !own_code.front().pending)) return;
  std::vector<bool> is_launched(code.size());
  for (const Action& action : plan.actions) {
    if (action.kernel >= 0) is_launched[action.kernel] = true;
  }
  tbb::parallel_for(std::size_t{0}, code.size(), [&](std::size_t i) {
    if (i >= own_code.size())
      code[i] = compile_through_cache(*gpu::lower(*distinct[i - own_code.size()], plan.storage, target), target);
    else if (is_launched[i] && code[i].pending)
      code[i] = compile_through_cache(*code[i].pending, target);
  });
}

std::vector<Code> launched_code(const Plan& plan, const std::vector<Code>& code, const Target& target) {
  std::vector<Code> all;
  std::set<std::string> digests;
  for (const EntryPlan& entry : plan.entries) {
    const LaunchPlan launches(entry, plan.kernels, code, target);
    for (const Action& action : launches.plan.actions) {
      if (action.kernel >= 0 && digests.insert(launches.code[action.kernel].digest).second)
        all.push_back(launches.code[action.kernel]);
    }
  }
  all.push_back(compile_checks(target));
  return all;
}

} // namespace halograd::backend
