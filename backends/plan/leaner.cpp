#include "backends/plan/leaner.h"

#include "backends/plan/recompute.h"

namespace halograd::backend {
namespace {

/// Whether a loop with carries keeps enough for segments to matter.
bool has_long_loop(const EntryPlan& plan) {
  std::int64_t carried = 0;
  std::int64_t largest = 0;
  for (const ir::Link& link : plan.entry.links) carried += element_count(link.carry->shape) * size_of(link.carry->type);
  for (const Storage& storage : plan.storage) largest = std::max(largest, storage.variable ? 0 : storage.bytes);
  return 100 * carried > largest;
}

/// Values of `Target::largest_derived` that keep about two thirds, one third and none of the derived tensors. There are
/// no values if those are a small part of the memory.
std::set<std::int64_t> limits_on_derived(const Plan& plan) {
  std::map<std::int64_t, std::int64_t> bytes_by_size;
  std::int64_t total = 0;
  for (const ir::VariablePtr& variable : plan.variables) {
    if (variable->role != ir::Variable::Role::Derived) continue;
    const std::int64_t elements = element_count(variable->shape);
    bytes_by_size[elements] += elements * size_of(variable->type);
    total += elements * size_of(variable->type);
  }
  if (100 * total <= least_memory(plan)) return {};
  std::set<std::int64_t> limits = {0};
  for (const int thirds : {1, 2}) {
    std::int64_t kept = 0;
    std::int64_t limit = 0;
    for (const auto& [size, bytes] : bytes_by_size) limit = 3 * (kept += bytes) <= thirds * total ? size : limit;
    limits.insert(limit);
  }
  return limits;
}

bool has_decision(const Plan& plan, std::string_view name, bool is_on) {
  return std::ranges::any_of(plan.decisions,
                             [&](const PlanDecision& d) { return d.choice.name == name && (d.value != 0) == is_on; });
}

} // namespace

std::vector<Target> leaner_targets(const Plan& usual, const Target& target) {
  std::vector<Target> found = {target};
  found[0].thrift = Thrift::Cheaply;
  const auto copy_of = [&](std::size_t i) -> Target& { return found.emplace_back(Target(found[i])); };
  if (has_decision(usual, "rows", false)) copy_of(0).thrift = Thrift::Fully;
  for (const std::int64_t limit : limits_on_derived(usual)) copy_of(0).largest_derived = limit;
  for (std::size_t i = 0, end = found.size(); i < end && has_decision(usual, "winograd", true); ++i)
    copy_of(i).winograd = Winograd::Never;
  for (std::size_t i = 0, end = found.size(); i < end && std::ranges::any_of(usual.entries, has_long_loop); ++i)
    copy_of(i).segments_loops = true;
  return found;
}

} // namespace halograd::backend
