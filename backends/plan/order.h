#pragma once

#include <set>

#include "backends/plan/layout.h"

namespace halograd::backend {

struct Ordering {
  /// Numbers of groups, and from `groups.size()` up, of checks.
  std::vector<std::size_t> sequence;
  /// The new values that overwrite their variables directly. The others are copied when the call ends.
  std::set<const ir::Node*> in_place;
};

/// Orders groups and checks so that as many updates as possible happen in place: after every check, and
/// after every other reader of the old value.
Ordering order(const FusedEntry& fused);

} // namespace halograd::backend
