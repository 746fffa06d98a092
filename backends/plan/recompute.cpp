#include <array>
#include <map>
#include <numeric>
#include <span>

#include "backends/kernel/traits.h"
#include "backends/plan/passes.h"
#include "backends/plan/uses.h"

namespace halograd::backend {
namespace {

/// How many of the largest idle tensors are tried, and through how many kernels each may be recomputed.
constexpr std::size_t tensors_tried = 8;
constexpr std::array depths = {1, 2, 4};

bool is_given(const Storage& storage) { return storage.variable || (storage.node && storage.node->is_leaf()); }

/// The bytes in the arena during each action.
std::vector<std::int64_t> live_bytes(const EntryPlan& plan) {
  const int end = static_cast<int>(plan.actions.size());
  std::vector<std::pair<int, int>> spans(plan.storage.size(), {end, -1});
  for (int time = 0, start = 0; time < end; ++time) {
    if (!plan.actions[time].is_in_loop) start = time;
    for (const int used : plan.actions[time].storage)
      spans[used] = {is_given(plan.storage[used]) ? 0 : std::min(spans[used].first, start),
                     start + plan.actions[start].loop.body};
  }
  for (const int output : plan.outputs) spans[output].second = end - 1;
  std::vector<std::int64_t> bytes(end + 1);
  for (std::size_t i = 0; i < spans.size(); ++i) {
    if (plan.storage[i].variable || spans[i].first > spans[i].second) continue;
    bytes[spans[i].first] += plan.storage[i].bytes;
    bytes[spans[i].second + 1] -= plan.storage[i].bytes;
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  return bytes;
}

/// Scoring all times near the peak lets a recomputation count as progress where several times are equally full.
double excess(const std::vector<std::int64_t>& live, double goal) {
  double total = 0;
  for (const std::int64_t bytes : live) total += std::max(static_cast<double>(bytes) - goal, 0.0);
  return total;
}

class Recomputer {
public:
  /// The plan with one tensor made a second time.
  struct Attempt {
    EntryPlan plan;
    double work = 0;
  };

  Recomputer(const EntryPlan& plan, const std::vector<Kernel>& kernels)
      : plan_(plan), kernels_(kernels), uses_(plan.storage.size()), writes_(plan.storage.size()) {
    // All that a loop does counts as done at its start, where no one kernel is that could do it again.
    for (int i = 0, time = 0; i < std::ssize(plan.actions); ++i) {
      if (!plan.actions[i].is_in_loop) time = i;
      for (const int used : plan.actions[i].storage) uses_[used].insert(time);
      for (const int written : uses_of(plan.actions[i], plan, kernels).written) {
        if (written != Uses::checks) writes_[written].insert(time);
      }
    }
  }

  /// The tensors that are used before and after `time` but not then, the largest first.
  std::vector<int> waiting_at(int time) const {
    std::vector<int> found;
    for (int number = 0; number < std::ssize(uses_); ++number) {
      const auto next = uses_[number].lower_bound(time);
      const bool waits = next != uses_[number].begin() && next != uses_[number].end() && *next > time;
      if (waits && can_remake(number, *next)) found.push_back(number);
    }
    std::ranges::stable_sort(found, std::greater(), [&](int number) { return plan_.storage[number].bytes; });
    found.resize(std::min(found.size(), tensors_tried));
    return found;
  }

  Attempt without(int number, int time, int depth) const {
    const int needed = *uses_[number].lower_bound(time);
    Attempt attempt{plan_};
    std::vector<Action>& actions = attempt.plan.actions;
    actions.resize(needed);
    std::map<int, int> remade;
    remake(number, needed, depth, attempt, remade);
    for (Action action : std::span(plan_.actions).subspan(needed)) {
      std::ranges::replace(action.storage, number, remade.at(number));
      actions.push_back(std::move(action));
    }
    return attempt;
  }

private:
  /// Whether one kernel makes the tensor, changes nothing else, and would still find the same operands at `time`.
  bool can_remake(int number, int time) const {
    if (writes_[number].size() != 1 || std::ranges::count(plan_.outputs, number) > 0) return false;
    const int made = *writes_[number].begin();
    const Action& maker = plan_.actions[made];
    for (std::size_t i = 0; maker.kernel >= 0 && i < maker.storage.size(); ++i) {
      const Kernel::Buffer& buffer = kernels_[maker.kernel].buffers[i];
      const auto change = writes_[maker.storage[i]].upper_bound(made);
      if (buffer.written ? buffer.read || is_given(plan_.storage[maker.storage[i]])
                         : change != writes_[maker.storage[i]].end() && *change < time)
        return false;
    }
    return maker.kernel >= 0;
  }

  void remake(int number, int time, int depth, Attempt& attempt, std::map<int, int>& remade) const {
    Action action = plan_.actions[*writes_[number].begin()];
    const Kernel& kernel = kernels_[action.kernel];
    for (std::size_t i = 0; i < action.storage.size(); ++i) {
      int& used = action.storage[i];
      if (kernel.buffers[i].written) {
        attempt.plan.storage.push_back(plan_.storage[used]);
        const int copy = static_cast<int>(attempt.plan.storage.size()) - 1;
        if (writes_[used].size() == 1) remade[used] = copy;
        used = copy;
        continue;
      }
      const bool is_dead = !is_given(plan_.storage[used]) && *uses_[used].rbegin() < time;
      if (is_dead && depth > 1 && !remade.contains(used) && can_remake(used, time))
        remake(used, time, depth - 1, attempt, remade);
      if (remade.contains(used)) used = remade.at(used);
    }
    attempt.work += kernel.flops() + bytes_moved(kernel);
    attempt.plan.actions.push_back(std::move(action));
  }

  const EntryPlan& plan_;
  const std::vector<Kernel>& kernels_;
  std::vector<std::set<int>> uses_; ///< the times, for each storage
  std::vector<std::set<int>> writes_;
};

} // namespace

std::int64_t peak_bytes(const EntryPlan& plan) { return std::ranges::max(live_bytes(plan)); }

bool recompute_one(EntryPlan& plan, const std::vector<Kernel>& kernels) {
  const std::vector<std::int64_t> live = live_bytes(plan);
  const auto peak = std::ranges::max_element(live);
  const auto time = static_cast<int>(peak - live.begin());
  const double goal = 0.9 * static_cast<double>(*peak);
  const Recomputer recomputer(plan, kernels);
  std::optional<EntryPlan> best;
  double best_gain = 0;
  for (const int number : recomputer.waiting_at(time)) {
    for (const int depth : depths) {
      Recomputer::Attempt attempt = recomputer.without(number, time, depth);
      const std::vector<std::int64_t> after = live_bytes(attempt.plan);
      const double gain = (excess(live, goal) - excess(after, goal)) / attempt.work;
      if (gain <= best_gain || std::ranges::max(after) > *peak) continue;
      best_gain = gain;
      best = std::move(attempt.plan);
    }
  }
  if (best) plan = std::move(*best);
  return best_gain > 0;
}

} // namespace halograd::backend
