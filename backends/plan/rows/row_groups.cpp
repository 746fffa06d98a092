#include <fmt/format.h>

#include "backends/kernel/parts.h"
#include "backends/plan/arena.h"
#include "backends/plan/passes.h"
#include "backends/plan/rows/rows.h"
#include "backends/plan/uses.h"
#include "backends/target/gpu_model.h"
#include "support/digest.h"

namespace halograd::backend {
namespace {

/// These bound a launch's code and parameters, and how far a kernel moves to join one.
constexpr std::size_t most_members = 24;
constexpr std::size_t most_tensors = 100;
constexpr std::size_t farthest_move = 8;

/// Actions that stay together: one kernel, a loop, or a stream with the kernels that prepare it.
using Unit = std::vector<Action>;

class RowGrouper {
public:
  RowGrouper(EntryPlan& plan, std::vector<Kernel>& kernels, const runtime::DeviceInfo& device, PlanDecider& decider)
      : plan_(plan), kernels_(kernels), device_(device), decider_(decider), users_(plan.storage.size()) {
    for (const Action& action : plan.actions) {
      for (const int used : action.storage) ++users_[used];
    }
    for (const int output : plan.outputs) ++users_[output];
  }

  /// In a loop that the host runs, a tensor may have to last until the next turn.
  std::vector<Action> grouped(std::span<const Action> actions, bool is_in_loop) {
    std::vector<Action> result;
    std::vector<Unit> units = units_of(actions);
    for (std::size_t first = 0; first < units.size(); ++first) {
      if (units[first].empty()) continue;
      Group group;
      if (extend(group, units[first], is_in_loop)) {
        const std::vector<std::size_t> joined = grow(group, std::span(units).subspan(first + 1), is_in_loop);
        if (close(group, is_in_loop)) {
          for (const std::size_t later : joined) units[first + 1 + later].clear();
          std::ranges::copy(group.actions, std::back_inserter(result));
          continue;
        }
      }
      add_apart(units[first], result);
    }
    return result;
  }

private:
  struct Group {
    std::vector<Action> actions;
    Rows rows;
    std::vector<Parting> partings;
    double cycles_apart = 0;

    double saving() const { return cycles_apart - partings.front().cycles; }
  };

  bool is_scalar(const Action& action) const { return action.kernel >= 0 && kernels_[action.kernel].rank() == 0; }

  std::vector<Unit> units_of(std::span<const Action> actions) const {
    std::vector<Unit> units;
    bool has_looped = false;
    for (auto next = actions.begin(); next != actions.end(); next += next->extent()) {
      const bool is_loop = next->kind == Action::Kind::Loop;
      const bool goes_on = !units.empty() && !next->subject.empty() && units.back()[0].subject == next->subject &&
                           (!has_looped || is_loop || is_scalar(*next));
      if (!goes_on) units.emplace_back();
      has_looped = is_loop || (goes_on && has_looped);
      units.back().insert(units.back().end(), next, next + next->extent());
    }
    return units;
  }

  void add_apart(std::span<const Action> unit, std::vector<Action>& result) {
    for (auto next = unit.begin(); next != unit.end(); next += next->extent()) {
      result.push_back(*next);
      if (next->loop.body > 0)
        std::ranges::copy(grouped({next + 1, next + next->extent()}, true), std::back_inserter(result));
    }
  }

  /// The tensors that nothing outside these actions uses.
  Locals local_to(const std::vector<Action>& actions) const {
    std::map<int, int> users;
    for (const Action& action : actions) {
      for (const int used : action.storage) ++users[used];
    }
    Locals local;
    for (const auto& [used, count] : users) {
      const Storage& storage = plan_.storage[used];
      if (count == users_[used] && !storage.variable && !storage.node->is_leaf()) local[used] = storage.lasts_one_turn;
    }
    return local;
  }

  /// Every block computes a stream's counts for itself, so those belong to no row.
  bool extend(Group& group, const Unit& unit, bool is_in_loop) const {
    const Locals own = local_to(unit);
    std::vector<Rows::Member> fresh;
    std::vector<std::int64_t> turns(unit.size(), 1);
    for (std::size_t i = 0; i < unit.size(); ++i) {
      const Action& action = group.actions.emplace_back(unit[i]);
      for (int inner = 1; inner <= action.loop.body; ++inner) turns[i + inner] *= action.loop.turns;
      // Compilers of OpenCL are slow over barriers in loops of a run-time length.
      if (action.kind == Action::Kind::Loop && (device_.isa == "cuda" || action.storage.size() == 1)) continue;
      if (action.kernel < 0) return false;
      const Kernel& kernel = kernels_[action.kernel];
      if (kernel.scatters || kernel.is_assigning_scatter || kernel.unique) return false;
      group.cycles_apart += static_cast<double>(turns[i]) * cycles_alone(kernel, device_);
      const auto stays_inside = [&](const Kernel::Store& store) {
        return own.contains(action.storage[kernel.accesses[store.access].buffer]);
      };
      if (is_scalar(action) && !action.subject.empty() && std::ranges::all_of(kernel.stores, stays_inside)) continue;
      fresh.push_back({static_cast<int>(group.actions.size()) - 1, action.storage, kernel, {}, turns[i]});
    }
    const Uses uses = uses_of(group.actions, plan_, kernels_);
    const std::size_t reads = std::ranges::count_if(uses.read, [&](int used) { return !uses.written.contains(used); });
    if (fresh.empty() || group.rows.members().size() + fresh.size() > most_members ||
        reads + uses.written.size() > most_tensors || !group.rows.add(std::move(fresh)))
      return false;
    const auto counts_by_row = [&](const Action& action) {
      return action.kind == Action::Kind::Loop && action.storage.size() > 1 &&
             uses.written.contains(action.storage[1]) && action.subject.empty();
    };
    if (std::ranges::any_of(group.actions, counts_by_row)) return false;
    group.partings = partings_of(group.rows, is_in_loop ? Locals() : local_to(group.actions), device_);
    return !group.partings.empty();
  }

  /// Takes in the later units that gain by it, and returns their numbers. A unit moves up past those that it does not
  /// depend on, and takes the others along.
  std::vector<std::size_t> grow(Group& group, std::span<const Unit> later, bool is_in_loop) const {
    std::vector<std::size_t> joined;
    std::map<std::size_t, Uses> passed;
    for (std::size_t i = 0; i < later.size() && passed.size() < farthest_move; ++i) {
      if (later[i].empty()) continue;
      if (later[i][0].kind == Action::Kind::Check) break;
      Uses uses = passed[i] = uses_of(later[i], plan_, kernels_);
      if (!uses_of(group.actions, plan_, kernels_).conflicts(uses)) continue;
      std::vector<std::size_t> moving;
      Unit together;
      for (auto earlier = passed.rbegin(); earlier != passed.rend(); ++earlier) {
        if (earlier->first != i && !earlier->second.conflicts(uses)) continue;
        uses.add(earlier->second);
        moving.push_back(earlier->first);
        together.insert(together.begin(), later[earlier->first].begin(), later[earlier->first].end());
      }
      Group larger = group;
      if (!extend(larger, together, is_in_loop)) continue;
      Group alone;
      const double own_saving =
          together.size() > 1 && extend(alone, together, is_in_loop) ? std::max(alone.saving(), 0.0) : 0;
      if (larger.saving() <= own_saving + (group.actions.size() > 1 ? group.saving() : 0)) continue;
      group = std::move(larger);
      for (const std::size_t number : moving) passed.erase(joined.emplace_back(number));
    }
    return joined;
  }

  /// Returns whether the group is formed.
  bool close(Group& group, bool is_in_loop) {
    if (group.actions.size() < 2) return false;
    // A stream exists to keep its blocks on the chip.
    const bool pays = group.saving() > 0 || !group.actions.front().subject.empty();
    Choice choice{"part", {}, pays ? group.partings.front().rows() : 0, {0}};
    for (const Parting& parting : group.partings) choice.legal.push_back(parting.rows());
    std::ranges::sort(choice.legal);
    std::string text;
    for (const Rows::Member& member : group.rows.members()) text += member.kernel.text();
    const std::string description = fmt::format("launch of {} kernels from {}", group.rows.members().size(),
                                                group.rows.members()[0].kernel.shape_text());
    const std::int64_t rows = decider_.ask({digest(text), description, group.cycles_apart, "launch of"}, choice);
    if (rows == 0) return false;

    const Parting& parting = *std::ranges::find(group.partings, rows, &Parting::rows);
    std::vector<Kernel> kernels = in_parts(group.rows, parting);
    for (std::size_t i = 0; i < kernels.size(); ++i)
      kernels_[group.actions[group.rows.members()[i].action].kernel] = std::move(kernels[i]);
    for (Action& action : group.actions) {
      action.launch = launches_;
      if (action.kernel >= 0) kernels_[action.kernel].threads = parting.threads;
    }
    ++launches_;
    place_on_chip(group.actions, is_in_loop);
    return true;
  }

  /// Gives shared memory to the local tensors that fit: counts, then a stream's blocks, then the smallest.
  void place_on_chip(const std::vector<Action>& actions, bool is_in_loop) {
    const Locals local = local_to(actions);
    std::map<int, Lifetime> lifetimes;
    std::set<int> unfit;
    std::set<int> counts;
    for (int outer = 0; outer < std::ssize(actions); outer += actions[outer].extent()) {
      for (int time = outer, last = outer + actions[outer].loop.body; time <= last; ++time) {
        const Action& action = actions[time];
        for (int buffer = 0; buffer < std::ssize(action.storage); ++buffer) {
          const int used = action.storage[buffer];
          if (!local.contains(used)) continue;
          if (action.kernel < 0 && buffer == 0) unfit.insert(used); // a loop's counter needs no memory
          const bool is_brief = plan_.storage[used].lasts_one_turn;
          Lifetime& own = lifetimes.try_emplace(used, Lifetime{0, is_brief ? time : outer}).first->second;
          own.last = is_brief ? time : last;
          if (action.kernel < 0 || !kernels_[action.kernel].buffers[buffer].written) continue;
          Kernel kernel = kernels_[action.kernel];
          if (is_scalar(action)) counts.insert(used);
          if (!put_on_chip(kernel, buffer) || (is_in_loop && !is_scalar(action))) unfit.insert(used);
          own.bytes = kernel.buffers[buffer].elements * size_of(kernel.buffers[buffer].type);
        }
      }
    }
    std::vector<int> chosen;
    for (const auto& [used, lifetime] : lifetimes) {
      if (!unfit.contains(used) && lifetime.bytes > 0) chosen.push_back(used);
    }
    std::ranges::stable_sort(chosen, {}, [&](int used) {
      return std::tuple(!counts.contains(used), !local.at(used), lifetimes.at(used).bytes);
    });
    for (; !chosen.empty(); chosen.pop_back()) {
      std::vector<Lifetime> wanted;
      wanted.reserve(chosen.size());
      for (const int used : chosen) wanted.push_back(lifetimes.at(used));
      const Arena chip = plan_arena(wanted, 16);
      if (chip.bytes > gpu_model::group_tensor_bytes(device_) && !counts.contains(chosen.back())) continue;
      for (std::size_t i = 0; i < chosen.size(); ++i) plan_.storage[chosen[i]].chip_offset = chip.offsets[i];
      return;
    }
  }

  EntryPlan& plan_;
  std::vector<Kernel>& kernels_;
  const runtime::DeviceInfo& device_;
  PlanDecider& decider_;
  std::vector<int> users_; ///< of each storage
  int launches_ = 0;
};

} // namespace

void form_row_groups(EntryPlan& plan, std::vector<Kernel>& kernels, const Target& target, PlanDecider& decider) {
  const runtime::DeviceInfo device = gpu_model::scheduled_as(target.gpu.value());
  plan.actions = RowGrouper(plan, kernels, device, decider).grouped(plan.actions, false);
}

} // namespace halograd::backend
