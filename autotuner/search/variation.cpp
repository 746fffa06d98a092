#include <algorithm>

#include "autotuner/search/evolution.h"

namespace halograd::tuning {

using backend::Choice;
using backend::Decision;
using backend::Schedule;
using backend::ScheduleSpace;

namespace {

Schedule change_one(const ScheduleSpace& space, const Schedule& parent, std::mt19937_64& random) {
  const std::size_t changed = random() % parent.size();
  // Later decisions were made for the old value, so now and then they start afresh.
  const bool keep_later = chance(0.7, random);
  std::size_t position = 0;
  return space.make([&](const Choice& choice) {
    const auto old = std::ranges::find(parent, choice.name, &Decision::name);
    const auto at = old == parent.end() ? choice.values.end() : std::ranges::find(choice.values, old->value);
    const std::size_t here = position++;
    if (at == choice.values.end() || (here > changed && !keep_later)) return choice.preferred;
    if (here != changed) return *at;
    const std::size_t count = choice.values.size();
    const std::size_t step = chance(0.5, random) ? random() % count : chance(0.5, random) ? 1 : count - 1;
    return choice.values[(at - choice.values.begin() + step) % count];
  });
}

} // namespace

Schedule mutate(const ScheduleSpace& space, const Schedule& parent, std::mt19937_64& random) {
  Schedule child = change_one(space, parent, random);
  while (chance(0.35, random)) child = change_one(space, child, random);
  return child;
}

Schedule cross(const ScheduleSpace& space, Schedule a, const Schedule& b, std::mt19937_64& random) {
  for (Decision& decision : a) {
    const auto other = std::ranges::find(b, decision.name, &Decision::name);
    if (other != b.end() && chance(0.5, random)) decision = *other;
  }
  return space.closest(a);
}

double estimate_of(const ScheduleSpace& space, const Schedule& schedule) {
  const backend::Traits traits = space.traits(schedule);
  return std::ranges::find(traits, backend::estimate_trait, &backend::Trait::name)->value;
}

int distance(const Schedule& a, const Schedule& b) {
  const auto shared = std::ranges::count_if(a, [&](const Decision& d) { return std::ranges::find(b, d) != b.end(); });
  return static_cast<int>(std::max(std::ssize(a), std::ssize(b)) - shared);
}

} // namespace halograd::tuning
