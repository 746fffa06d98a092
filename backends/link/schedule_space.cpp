#include "backends/link/schedule_space.h"

#include <fmt/core.h>

#include "backends/cpu/space.h"
#include "backends/gpu/space.h"
#include "halograd/error.h"

namespace halograd::backend {
namespace {

std::optional<std::int64_t> value_in(const Schedule& schedule, const std::string& name) {
  const auto found = std::ranges::find(schedule, name, &Decision::name);
  return found == schedule.end() ? std::nullopt : std::optional(found->value);
}

} // namespace

ScheduleSpace::ScheduleSpace(const Kernel& kernel, const Target& target) {
  if (target.gpu)
    space_ = std::make_shared<gpu::Space>(kernel, *target.gpu);
  else
    space_ = std::make_shared<cpu::Space>(kernel, target);
}

Schedule ScheduleSpace::make(const Chooser& choose) const {
  Schedule schedule;
  space_->ask([&](const Choice& choice) {
    const std::int64_t value = choose(choice);
    if (!choice.is_legal(value)) throw InternalError(fmt::format("{}={} is not a legal decision", choice.name, value));
    schedule.push_back({choice.name, value});
    return value;
  });
  return schedule;
}

Schedule ScheduleSpace::random(std::mt19937_64& random, double boldness) const {
  return make([&](const Choice& choice) {
    return std::bernoulli_distribution(boldness)(random) ? choice.values[random() % choice.values.size()]
                                                         : choice.preferred;
  });
}

Schedule ScheduleSpace::closest(const Schedule& wanted) const {
  return make([&](const Choice& choice) {
    const std::int64_t value = value_in(wanted, choice.name).value_or(choice.preferred);
    return std::ranges::binary_search(choice.values, value) ? value : choice.preferred;
  });
}

std::optional<Schedule> ScheduleSpace::restore(const Schedule& stored) const {
  const Schedule schedule = make([&](const Choice& choice) {
    const std::int64_t value = value_in(stored, choice.name).value_or(choice.off());
    return choice.is_legal(value) ? value : choice.preferred;
  });
  const bool whole =
      std::ranges::all_of(stored, [&](const Decision& d) { return value_in(schedule, d.name) == d.value; });
  return whole ? std::optional(schedule) : std::nullopt;
}

} // namespace halograd::backend
