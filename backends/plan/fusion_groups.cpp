#include <algorithm>
#include <cmath>
#include <iterator>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "backends/kernel/traits.h"
#include "backends/plan/arena.h"
#include "backends/plan/make_kernel.h"
#include "backends/plan/passes.h"
#include "backends/plan/uses.h"
#include "halograd/program_table.h"
#include "support/digest.h"

namespace halograd::backend {
namespace {

/// Each slice reads weights again, so it must use each this many times, and twice that if it transposes them.
constexpr double least_reuse = 16;
/// In bytes. Every slice streams the weights, and from about here that was measured to cost more than a group saves.
constexpr double largest_weights = 1.2e6;
/// Enough for threads of uneven speed to finish together.
constexpr std::int64_t slices_per_thread = 4;
constexpr std::int64_t fewest_slices_per_thread = 2; ///< for a batch that has no more examples
/// As fractions of the L2 cache: what one kernel may use for a slice, and what a group must pass between its
/// kernels to gain more than handing it to other threads costs.
constexpr double room_for_slice = 0.5;
constexpr double least_passed = 0.2;
/// The arena's size relative to that of the plan without groups. Memory should grow with the batch, and not jump.
constexpr double most_growth = 1.08;
constexpr double most_growth_with_scratch = 1.3;

/// How a kernel can be cut into slices of the batch.
struct Slicing {
  int axis;
  std::vector<bool> sliced; ///< for each buffer; every slice reads the whole of the others
  std::int64_t fewest;      ///< examples that a slice needs, to reuse weights enough
  std::int64_t most;        ///< examples that fit the cache
};

/// The axis that runs over the examples, if there is just one, and no formula needs a position along it.
int batch_axis(const Kernel& kernel, const Action& action, const EntryPlan& plan) {
  int found = -1;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const int count = kernel.axes[axis].count;
    if (count < 0 || plan.storage[action.storage[count]].node != plan.entry.batch_count) continue;
    if (found >= 0 || axis >= kernel.spatial) return -1;
    found = axis;
  }
  return std::ranges::any_of(kernel.values, [&](const Kernel::Value& v) { return v.axis == found; }) ? -1 : found;
}

/// Every access stays inside its buffer at every position. So if the axis's steps cover a buffer exactly, each
/// example's elements lie together.
std::optional<std::vector<bool>> sliced_buffers(const Kernel& kernel, int axis) {
  std::vector<bool> sliced(kernel.buffers.size());
  for (const Kernel::Access& access : kernel.accesses) {
    if (access.strides[axis] != 0) sliced[access.buffer] = true;
  }
  for (const Kernel::Access& access : kernel.accesses) {
    const Kernel::Buffer& buffer = kernel.buffers[access.buffer];
    if (sliced[access.buffer] ? access.strides[axis] * kernel.axes[axis].extent != buffer.elements : buffer.written)
      return {};
  }
  return sliced;
}

class FusionGrouper {
public:
  /// A group ends once the operands of the actions that wait for it are more than `most_held` bytes.
  /// Without a decider, slices have their preferred sizes.
  FusionGrouper(EntryPlan& plan, std::vector<Kernel>& kernels, const Target& target, double most_held,
                PlanDecider* decider)
      : plan_(plan), kernels_(kernels), target_(target), decider_(decider), batch_(plan.entry.batch),
        most_held_(most_held) {
    // One thread and two have the same plan, and so the same results.
    const std::int64_t threads = std::max(target.threads, 2);
    const std::int64_t fewest_slices =
        std::clamp(batch_, fewest_slices_per_thread * threads, slices_per_thread * threads);
    if (batch_ < slices_per_thread * threads && batch_ % threads != 0) return;
    for (std::int64_t size = 1; size * fewest_slices <= batch_ && size * size <= batch_; ++size) {
      if (batch_ % size != 0) continue;
      sizes_.insert(size);
      if (size >= fewest_slices) sizes_.insert(batch_ / size);
    }
  }

  void run() {
    if (sizes_.empty()) return;
    const std::vector<Action> actions = std::exchange(plan_.actions, {});
    for (auto next = actions.begin(); next != actions.end(); next += next->extent()) add({next, next + next->extent()});
    close();
    make_locals();
  }

private:
  struct Member {
    Action action;
    Slicing slicing;
  };
  /// The group that is being formed, and the actions that have to wait for it.
  struct Open {
    std::vector<Member> members;
    Uses uses;
    std::vector<Action> later;
    Uses later_uses;
  };

  std::optional<Slicing> slicing_of(const Action& action) const {
    if (action.kernel < 0) return {};
    const Kernel& kernel = kernels_[action.kernel];
    const int axis = batch_axis(kernel, action, plan_);
    if (axis < 0 || kernel.scatters || kernel.is_assigning_scatter ||
        kernel.buffers.size() + kernel.reductions.size() > HALOGRAD_MOST_PLACES_IN_FUSION_GROUP)
      return {};
    const std::optional<std::vector<bool>> sliced = sliced_buffers(kernel, axis);
    if (!sliced) return {};
    double own_bytes = 1; // of one example
    for (std::size_t i = 0; i < sliced->size(); ++i) {
      const Storage& storage = plan_.storage[action.storage[i]];
      if ((*sliced)[i] && storage.variable) return {};
      own_bytes += (*sliced)[i] ? static_cast<double>(storage.bytes) / static_cast<double>(batch_) : 0;
    }
    std::int64_t fewest = 1;
    for (const int factor : kernel.factors()) {
      const AxisSet unseen = kernel.spatial_axes() & ~kernel.values[factor].axes;
      if (!has_axis(unseen, axis)) continue;
      if (4 * kernel.points(kernel.values[factor].axes) > largest_weights) return {};
      const double reuse = least_reuse * (transposable_axis(kernel, factor) >= 0 ? 2 : 1);
      fewest = static_cast<std::int64_t>(std::ceil(reuse * static_cast<double>(batch_) / kernel.points(unseen)));
    }
    if (fewest > *sizes_.rbegin()) return {};
    const double room = room_for_slice * static_cast<double>(target_.l2_bytes);
    return Slicing{axis, *sliced, fewest, static_cast<std::int64_t>(room / own_bytes)};
  }

  /// One action, or a loop with its body.
  void add(std::span<const Action> unit) {
    const Action& action = unit.front();
    const Uses uses = uses_of(unit, plan_, kernels_);
    const std::optional<Slicing> slicing = slicing_of(action);
    if (!slicing) {
      const bool waits = open_.uses.conflicts(uses) || open_.later_uses.conflicts(uses);
      std::ranges::copy(unit, std::back_inserter(waits ? open_.later : plan_.actions));
      if (waits) open_.later_uses.add(uses);
      return;
    }
    // A slice has only its own part of what the group has made so far.
    Uses whole;
    for (std::size_t i = 0; i < action.storage.size(); ++i) {
      if (!slicing->sliced[i]) whole.read.insert(action.storage[i]);
    }
    if (open_.later_uses.conflicts(uses) || open_.uses.conflicts(whole) || held_bytes() > most_held_) close();
    open_.members.push_back({action, *slicing});
    open_.uses.add(uses);
  }

  double held_bytes() const {
    double held = 0;
    for (const int used : open_.later_uses.read) {
      if (used != Uses::checks && !plan_.storage[used].variable) held += static_cast<double>(plan_.storage[used].bytes);
    }
    return held;
  }

  bool is_worth_it() const {
    double passed = 0;
    for (const Member& member : open_.members) {
      for (const int used : uses_of(member.action, plan_, kernels_).read)
        passed += open_.uses.written.contains(used) ? static_cast<double>(plan_.storage[used].bytes) : 0;
    }
    return passed >= least_passed * static_cast<double>(target_.l2_bytes);
  }

  std::int64_t slice_size() const {
    std::int64_t fewest = 1;
    std::int64_t most = batch_;
    for (const Member& member : open_.members) {
      fewest = std::max(fewest, member.slicing.fewest);
      most = std::min(most, member.slicing.most);
    }
    return std::max(*sizes_.lower_bound(fewest), *std::prev(sizes_.upper_bound(std::max<std::int64_t>(most, 1))));
  }

  /// The examples in a slice, or 0 for no group.
  std::int64_t decide_slice() const {
    const std::int64_t preferred = is_worth_it() ? slice_size() : 0;
    if (decider_ == nullptr || open_.members.size() < 2) return preferred;
    Choice choice{"examples", {0}, preferred, {0}};
    for (const std::int64_t size : sizes_) {
      choice.legal.push_back(size);
      if (preferred > 0 && 2 * size >= preferred && size <= 2 * preferred) choice.values.push_back(size);
    }
    std::string text;
    double flops = 0;
    double bytes = 0;
    double most_bytes = 0;
    for (const Member& member : open_.members) {
      const Kernel& kernel = kernels_[member.action.kernel];
      text += kernel.text();
      flops += kernel.flops();
      bytes += bytes_moved(kernel);
      most_bytes = std::max(most_bytes, bytes_moved(kernel));
    }
    const double cycles = flops / 32 + bytes / 8;
    const std::string first = kernels_[open_.members[0].action.kernel].shape_text();
    const Traits traits = {{"subgraph.work", cycles},
                           {"subgraph.nodes", static_cast<double>(open_.members.size())},
                           {"subgraph.elements", bytes / 4},
                           {"subgraph.largest", most_bytes / 4},
                           {"first.extent0", static_cast<double>(batch_)}};
    return decider_->ask({digest(text), fmt::format("slices of {} kernels from {}", open_.members.size(), first),
                          cycles, "slices of", traits},
                         choice);
  }

  void close() {
    const std::int64_t size = decide_slice();
    const std::int64_t slices = size > 0 ? batch_ / size : 0;
    for (Member& member : open_.members) {
      if (slices > 0) {
        Kernel& kernel = kernels_[member.action.kernel];
        kernel = slice_of(kernel, member.slicing.axis, slices);
        member.action.fusion_group = groups_;
        member.action.slices = slices;
      }
      plan_.actions.push_back(member.action);
    }
    groups_ += slices > 0 ? 1 : 0;
    plan_.actions.insert(plan_.actions.end(), open_.later.begin(), open_.later.end());
    open_ = {};
  }

  void make_locals() {
    std::map<int, const Action*> homes; // null for what is used outside one group
    for (const int output : plan_.outputs) homes[output] = nullptr;
    for (const Action& action : plan_.actions) {
      for (std::size_t i = 0; i < action.storage.size(); ++i) {
        const bool starts_here = action.fusion_group >= 0 && kernels_[action.kernel].buffers[i].written;
        const Action*& home = homes.emplace(action.storage[i], starts_here ? &action : nullptr).first->second;
        if (home != nullptr && home->fusion_group != action.fusion_group) home = nullptr;
      }
    }
    for (const auto& [number, home] : homes) {
      if (home == nullptr) continue;
      plan_.storage[number].is_local = true;
      plan_.storage[number].bytes /= home->slices;
    }
  }

  EntryPlan& plan_;
  std::vector<Kernel>& kernels_;
  const Target& target_;
  PlanDecider* decider_;
  std::int64_t batch_;
  double most_held_;
  std::set<std::int64_t> sizes_; ///< the possible numbers of examples in a slice
  Open open_;
  int groups_ = 0;
};

/// The arena's size without partial results, which depend on schedules.
double bytes_in_arena(const EntryPlan& plan) {
  std::vector<int> starts;
  for (int time = 0; time < std::ssize(plan.actions); ++time) {
    const int group = plan.actions[time].fusion_group;
    starts.push_back(time > 0 && group >= 0 && plan.actions[time - 1].fusion_group == group ? starts.back() : time);
  }
  return static_cast<double>(plan_arena(storage_lifetimes(plan, starts, false)).bytes);
}

double bytes_in_scratch(const EntryPlan& plan, const Target& target) {
  const Arena local = plan_arena(storage_lifetimes(plan, iota_vector(0, std::ssize(plan.actions)), true));
  return static_cast<double>(std::max(target.threads, 2) * local.bytes);
}

} // namespace

void form_fusion_groups(EntryPlan& plan, std::vector<Kernel>& kernels, const Target& target, PlanDecider& decider) {
  // A weight's gradient that waits for a group keeps its operands alive, so shorter groups take less memory.
  const double ungrouped = bytes_in_arena(plan);
  const double ungrouped_scratch = bytes_in_scratch(plan, target);
  for (const double held : {HUGE_VAL, 0.5, 0.25, 0.12, 0.06, 0.03, 0.01, 0.0}) {
    EntryPlan grouped = plan;
    std::vector<Kernel> sliced = kernels;
    FusionGrouper(grouped, sliced, target, held * (ungrouped + 1), nullptr).run();
    const double arena = bytes_in_arena(grouped);
    if (arena > most_growth * ungrouped ||
        arena + bytes_in_scratch(grouped, target) > most_growth_with_scratch * (ungrouped + ungrouped_scratch))
      continue;
    return FusionGrouper(plan, kernels, target, held * (ungrouped + 1), &decider).run();
  }
}

} // namespace halograd::backend
