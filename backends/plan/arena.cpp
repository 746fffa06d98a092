#include "backends/plan/arena.h"

#include <algorithm>
#include <climits>

#include "backends/runtime/memory.h"

namespace halograd::backend {

Arena plan_arena(const std::vector<Lifetime>& lifetimes, std::int64_t alignment) {
  std::vector<int> by_size = iota_vector(0, std::ssize(lifetimes));
  std::ranges::stable_sort(by_size, std::greater(), [&](int i) { return lifetimes[i].bytes; });

  Arena arena{std::vector<std::int64_t>(lifetimes.size())};
  std::vector<std::size_t> by_offset;
  for (const int i : by_size) {
    const Lifetime& wanted = lifetimes[i];
    std::int64_t& offset = arena.offsets[i];
    for (const std::size_t other : by_offset) {
      if (arena.offsets[other] >= offset + wanted.bytes) break;
      const bool together = lifetimes[other].first <= wanted.last && wanted.first <= lifetimes[other].last;
      if (together)
        offset = std::max(offset, arena.offsets[other] + runtime::aligned(lifetimes[other].bytes, alignment));
    }
    const auto after = std::partition_point(by_offset.begin(), by_offset.end(),
                                            [&](std::size_t other) { return arena.offsets[other] <= offset; });
    by_offset.insert(after, i);
    arena.bytes = std::max(arena.bytes, offset + runtime::aligned(wanted.bytes, alignment));
  }
  return arena;
}

std::vector<Lifetime> storage_lifetimes(const EntryPlan& plan, const std::vector<int>& starts, bool locals) {
  std::vector<Lifetime> all;
  for (const Storage& storage : plan.storage) {
    all.push_back({storage.variable || storage.is_local != locals ? 0 : storage.bytes,
                   storage.node && storage.node->is_leaf() ? 0 : INT_MAX, 0});
  }
  for (int time = 0; time < std::ssize(plan.actions); time += plan.actions[time].extent()) {
    const int last = time + plan.actions[time].loop.body;
    for (int inner = time; inner <= last; ++inner) {
      for (const int used : plan.actions[inner].storage) {
        const bool is_brief = plan.storage[used].lasts_one_turn;
        all[used] = {all[used].bytes, std::min(all[used].first, is_brief ? inner : starts[time]),
                     is_brief ? inner : last};
      }
    }
  }
  // The runtime knows a length by its place, so nothing else may get that place.
  for (std::size_t i = 0; i < all.size() && !plan.entry.links.empty(); ++i) {
    if (const ir::NodePtr& node = plan.storage[i].node; node && node->is_leaf() && node->shape.empty())
      all[i].last = INT_MAX;
  }
  for (const int output : plan.outputs) all[output].last = INT_MAX;
  return all;
}

} // namespace halograd::backend
