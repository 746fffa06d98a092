#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "backends/kernel/traits.h"
#include "backends/target/target.h"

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
  std::vector<std::int64_t> values; ///< the legal values that estimates find worth trying, ascending
  std::int64_t preferred;           ///< one of `values`
  /// The legal values are those in `legal`, which ascend, and all from 1 to `legal_up_to`. They follow only from the
  /// kernel, the target's hard limits and earlier decisions, so a change to an estimate strands no stored schedule.
  std::vector<std::int64_t> legal;
  std::int64_t legal_up_to = 0;

  bool is_legal(std::int64_t value) const {
    return (value >= 1 && value <= legal_up_to) || std::ranges::binary_search(legal, value);
  }
  /// The least legal value, which leaves the feature off.
  std::int64_t off() const { return legal.empty() ? 1 : legal.front(); }
};
using Chooser = std::function<std::int64_t(const Choice&)>;
/// Answers with a schedule's own decisions, which must be the ones that are asked for.
Chooser replay(const Schedule& schedule);

/// What each kind of target supplies.
class Decisions {
public:
  virtual ~Decisions() = default;
  /// Asks for each decision, offering only what is legal after those before it.
  virtual void ask(const Chooser& choose) = 0;
  virtual Traits traits(const Schedule& schedule) = 0;
};

} // namespace halograd::backend
