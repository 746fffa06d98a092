#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "backends/kernel.h"
#include "backends/target.h"

namespace halograd::backend {

/// Changes when stored schedules stop meaning what they meant. A new decision does not change it.
inline constexpr int lowering_version = 1;

struct Decision {
  std::string name;
  std::int64_t value;

  bool operator==(const Decision&) const = default;
};

/// Every decision for one kernel, in the order in which they are made.
using Schedule = std::vector<Decision>;

/// Such as "vector=1 lanes=8".
std::string to_string(const Schedule& schedule);
Schedule parse_schedule(const std::string& text);

/// The next decision, given those before it.
struct Choice {
  std::string name;
  std::vector<std::int64_t> values; ///< the legal ones, ascending; the first leaves the feature off
  std::int64_t preferred;
};
using Chooser = std::function<std::int64_t(const Choice&)>;

/// The only way into a kernel's schedule space: asks `choose` for each decision in turn.
Schedule make_schedule(const Kernel& kernel, const Target& target, const Chooser& choose);

Schedule default_schedule(const Kernel& kernel, const Target& target);
/// Each decision is drawn evenly with probability `boldness`, and is otherwise the preferred one.
Schedule random_schedule(const Kernel& kernel, const Target& target, std::mt19937_64& random, double boldness = 1);
/// Takes decisions from `wanted` where they are legal, and the preferred ones elsewhere.
Schedule closest_schedule(const Kernel& kernel, const Target& target, const Schedule& wanted);
/// A stored schedule, with the decisions added since then off. Nothing if it is not legal.
std::optional<Schedule> restore_schedule(const Kernel& kernel, const Target& target, const Schedule& stored);

} // namespace halograd::backend
