#pragma once

#include "backends/plan/plan.h"

namespace halograd::backend {

/// Memory that is needed from action `first` to action `last`, both included.
struct Lifetime {
  std::int64_t bytes;
  int first;
  int last;
};

struct Arena {
  std::vector<std::int64_t> offsets; ///< of each lifetime, aligned
  std::int64_t bytes = 0;
};

/// Places the largest blocks first, each as low as those that live at the same time allow.
Arena plan_arena(const std::vector<Lifetime>& lifetimes, std::int64_t alignment = 64);

/// The lifetime of each storage. What a loop uses lives for the whole loop. With `locals` only thread-local tensors
/// have bytes, and otherwise only the arena's. `starts` has, for each action, the first action that may run at the same
/// time.
std::vector<Lifetime> storage_lifetimes(const EntryPlan& plan, const std::vector<int>& starts, bool locals);

} // namespace halograd::backend
