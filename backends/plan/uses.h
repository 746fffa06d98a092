#pragma once

#include <algorithm>
#include <set>
#include <span>

#include "backends/plan/plan.h"

namespace halograd::backend {

/// The storage that some actions read and write.
struct Uses {
  /// A pseudo-storage that checks write and writers of variables read, so that the two keep their order.
  static constexpr int checks = -1;

  std::set<int> read;
  std::set<int> written;

  void add(const Uses& other) {
    read.insert(other.read.begin(), other.read.end());
    written.insert(other.written.begin(), other.written.end());
  }
  /// Whether the order of the two matters.
  bool conflicts(const Uses& other) const {
    return std::ranges::any_of(other.read, [&](int i) { return written.contains(i); }) ||
           std::ranges::any_of(other.written, [&](int i) { return written.contains(i) || read.contains(i); });
  }
};

inline Uses uses_of(const Action& action, const EntryPlan& plan, const std::vector<Kernel>& kernels) {
  Uses uses;
  for (std::size_t i = 0; i < action.storage.size(); ++i) {
    const bool writes = action.kernel >= 0                    ? kernels[action.kernel].buffers[i].written
                        : action.kind == Action::Kind::EndSum ? i > 0
                                                              : action.kind != Action::Kind::Check && i == 0;
    (writes ? uses.written : uses.read).insert(action.storage[i]);
    if (writes && plan.storage[action.storage[i]].variable) uses.read.insert(Uses::checks);
  }
  if (action.kind == Action::Kind::Check) uses.written.insert(Uses::checks);
  return uses;
}

inline Uses uses_of(std::span<const Action> actions, const EntryPlan& plan, const std::vector<Kernel>& kernels) {
  Uses uses;
  for (const Action& action : actions) uses.add(uses_of(action, plan, kernels));
  return uses;
}

} // namespace halograd::backend
