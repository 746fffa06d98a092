#include "backends/plan/recompute.h"

#include <cmath>
#include <numeric>

#include "backends/kernel/traits.h"
#include "backends/plan/uses.h"

namespace halograd::backend {
namespace {

bool is_given(const Storage& storage) { return storage.variable || (storage.node && storage.node->is_leaf()); }

/// The most bytes that a loop's body has in tensors that last one turn.
std::int64_t bytes_in_one_turn(std::span<const Action> body, const EntryPlan& plan) {
  std::map<int, std::pair<std::size_t, std::size_t>> spans;
  for (std::size_t time = 0; time < body.size(); ++time) {
    for (const int used : body[time].storage) {
      if (plan.storage[used].lasts_one_turn && !plan.storage[used].is_local)
        spans.try_emplace(used, time, time).first->second.second = time;
    }
  }
  std::vector<std::int64_t> bytes(body.size());
  for (const auto& [used, span] : spans) {
    for (std::size_t time = span.first; time <= span.second; ++time) bytes[time] += plan.storage[used].bytes;
  }
  return std::ranges::max(bytes);
}

} // namespace

std::int64_t variable_bytes(const Plan& plan) {
  std::int64_t bytes = 0;
  for (const ir::VariablePtr& variable : plan.variables)
    bytes +=
        variable->role != ir::Variable::Role::Literal ? element_count(variable->shape) * size_of(variable->type) : 0;
  return bytes;
}

std::int64_t least_memory(const Plan& plan) {
  std::int64_t bytes = 0;
  for (const EntryPlan& entry : plan.entries) bytes = std::max(bytes, Recomputation(entry, plan.kernels).peak_bytes());
  return variable_bytes(plan) + bytes;
}

double work_of(const Action& action, const std::vector<Kernel>& kernels) {
  constexpr double for_each_byte = 4;
  if (action.kernel < 0) return 0;
  const Kernel& kernel = kernels[action.kernel];
  return (kernel.flops() + for_each_byte * bytes_moved(kernel)) * static_cast<double>(action.slices * action.steps);
}

Recomputation::Recomputation(EntryPlan plan, const std::vector<Kernel>& kernels)
    : plan_(std::move(plan)), recipe_of_(plan_.storage.size(), -1), is_freed_(plan_.storage.size()) {
  for (const Storage& storage : plan_.storage)
    bytes_.push_back(storage.variable || storage.is_local || storage.lasts_one_turn ? 0 : storage.bytes);
  find_steps(kernels);
  if (steps_.empty()) return;
  find_recipes();
  find_pivot();
  current_ = outcome();
}

void Recomputation::find_steps(const std::vector<Kernel>& kernels) {
  for (int i = 0; i < std::ssize(plan_.actions); i += plan_.actions[i].extent()) {
    const std::span<const Action> actions = std::span(plan_.actions).subspan(i, plan_.actions[i].extent());
    Uses uses = uses_of(actions, plan_, kernels);
    uses.written.erase(Uses::checks);
    std::erase_if(uses.read, [&](int used) { return used == Uses::checks || uses.written.contains(used); });
    Step& step =
        steps_.emplace_back(Step{i, {uses.read.begin(), uses.read.end()}, {uses.written.begin(), uses.written.end()}});
    step.own_bytes = bytes_in_one_turn(actions, plan_);
    for (const Action& action : actions) step.work += work_of(action, kernels);
  }
}

void Recomputation::find_recipes() {
  std::vector<int> leaders = iota_vector(0, std::ssize(steps_));
  const auto leader_of = [&](int step) {
    while (leaders[step] != step) step = leaders[step] = leaders[leaders[step]];
    return step;
  };
  std::vector<std::vector<int>> writers(plan_.storage.size());
  for (int i = 0; i < std::ssize(steps_); ++i) {
    for (const int written : steps_[i].writes) {
      if (!writers[written].empty()) leaders[leader_of(i)] = leader_of(writers[written].back());
      writers[written].push_back(i);
    }
  }
  recipes_.resize(steps_.size());
  for (int i = 0; i < std::ssize(steps_); ++i) {
    Recipe& recipe = recipes_[steps_[i].recipe = leader_of(i)];
    recipe.steps.push_back(i);
    if (plan_.actions[steps_[i].first_action].kind > Action::Kind::Loop)
      recipe.good_until = -1; // other ranks take part
    for (const int written : steps_[i].writes) {
      recipe_of_[written] = steps_[i].recipe;
      if (is_given(plan_.storage[written])) recipe.good_until = -1;
    }
    for (const int read : steps_[i].reads) {
      const auto change = std::ranges::upper_bound(writers[read], i);
      if (change != writers[read].end())
        recipe.good_until = std::min(recipe.good_until, is_given(plan_.storage[read]) ? *change : -1);
    }
  }
}

void Recomputation::find_pivot() {
  const std::vector<std::int64_t> bytes = bytes_at_steps(schedule());
  pivot_ = static_cast<int>(std::ranges::max_element(bytes) - bytes.begin());
  std::vector<bool> is_needed(plan_.storage.size());
  for (const Step& step : std::span(steps_).subspan(pivot_)) {
    for (const int read : step.reads) is_needed[read] = true;
  }
  double total = 0;
  double squares = 0;
  std::vector<int> gone;
  for (int i = 0; i < std::ssize(recipe_of_); ++i) {
    if (recipe_of_[i] < 0 || std::ranges::count(plan_.outputs, i) > 0) continue;
    const Recipe& recipe = recipes_[recipe_of_[i]];
    if (recipe.steps.back() >= pivot_ || recipe.good_until < pivot_) continue;
    (is_needed[i] ? waiting_ : gone).push_back(i);
    total += is_needed[i] ? static_cast<double>(bytes_[i]) : 0;
    squares += is_needed[i] ? std::pow(bytes_[i], 2) : 0;
  }
  // Keeping a small tensor, such as a norm's statistics, costs less than making it again.
  const auto is_small = [&](int i) { return 64 * static_cast<double>(bytes_[i]) * total < squares; };
  std::erase_if(waiting_, is_small);
  for (const int i : gone) is_freed_[i] = !is_small(i);
}

std::vector<Recomputation::Run> Recomputation::schedule() const {
  std::vector<Run> runs;
  std::vector<bool> is_remade(recipes_.size());
  std::vector<int> remade;
  for (int step = 0; step < std::ssize(steps_); ++step) {
    const auto add_sources = [&](int reader) {
      for (const int read : steps_[reader].reads) {
        if (!is_freed_[read] || is_remade[recipe_of_[read]]) continue;
        is_remade[recipe_of_[read]] = true;
        remade.insert(remade.end(), recipes_[recipe_of_[read]].steps.begin(), recipes_[recipe_of_[read]].steps.end());
      }
    };
    remade.clear();
    if (step >= pivot_) add_sources(step);
    for (std::size_t i = 0; i < remade.size(); ++i) add_sources(remade[i]); // NOLINT(*-loop-convert): it grows
    std::ranges::sort(remade);
    for (const int again : remade) {
      if (recipes_[steps_[again].recipe].good_until < step) return {};
      runs.push_back({again, step});
    }
    runs.push_back({step, step});
  }
  return runs;
}

void Recomputation::for_each_use(const std::vector<Run>& runs, const auto& use) const {
  for (int i = 0; i < std::ssize(runs); ++i) {
    const auto& [step, before] = runs[i];
    for (const int read : steps_[step].reads) use(i, read, before >= pivot_ && is_freed_[read]);
    for (const int written : steps_[step].writes) use(i, written, step != before);
  }
}

std::vector<std::int64_t> Recomputation::bytes_at_steps(const std::vector<Run>& runs) const {
  const auto end = static_cast<int>(runs.size());
  std::vector<std::pair<int, int>> spans(2 * bytes_.size(), {end, -1});
  for_each_use(runs, [&](int run, int tensor, bool is_copy) {
    auto& [first, last] = spans[2 * tensor + (is_copy ? 1 : 0)];
    first = std::min(first, recipe_of_[tensor] < 0 ? 0 : run);
    last = run;
  });
  for (const int output : plan_.outputs) spans[2 * std::size_t(output)].second = end - 1;
  std::vector<std::int64_t> changes(end + 1);
  for (std::size_t i = 0; i < spans.size(); ++i) {
    if (spans[i].first > spans[i].second) continue;
    changes[spans[i].first] += bytes_[i / 2];
    changes[spans[i].second + 1] -= bytes_[i / 2];
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  std::vector<std::int64_t> bytes(steps_.size());
  for (int i = 0; i < end; ++i)
    bytes[runs[i].before] = std::max(bytes[runs[i].before], changes[i] + steps_[runs[i].step].own_bytes);
  return bytes;
}

Recomputation::Outcome Recomputation::outcome() const {
  Outcome result{schedule()};
  if (result.runs.empty()) return result;
  const std::vector<std::int64_t> bytes = bytes_at_steps(result.runs);
  result.peak = std::ranges::max(bytes);
  double sum = 0; // of 16th powers
  for (const std::int64_t own : bytes) {
    double share = static_cast<double>(own) / static_cast<double>(result.peak + 1);
    for (int i = 0; i < 4; ++i) share *= share;
    sum += share;
  }
  result.fullness = static_cast<double>(result.peak + 1) * std::pow(sum, 1.0 / 16);
  for (const Run& run : result.runs) result.work += run.step != run.before ? steps_[run.step].work : 0;
  return result;
}

Recomputation::Outcome Recomputation::without(int tensor) {
  is_freed_[tensor] = true;
  Outcome result = outcome();
  is_freed_[tensor] = false;
  return result;
}

double Recomputation::gain_of(const Outcome& other) const {
  if (other.runs.empty() || other.peak > current_.peak || other.fullness > 0.99999 * current_.fullness) return 0;
  return (current_.fullness - other.fullness) / (std::max(other.work - current_.work, 0.0) + 1);
}

/// Trying every tensor in every turn would take cubic time, so one ranking serves for the best eighth of them.
void Recomputation::rank_candidates() {
  std::erase_if(waiting_, [&](int tensor) { return is_freed_[tensor]; });
  for (const int tensor : waiting_) {
    if (const double gain = gain_of(without(tensor)); gain > 0) ranked_.emplace_back(gain, tensor);
  }
  std::ranges::sort(ranked_);
  ranked_.erase(ranked_.begin(), ranked_.begin() + std::ssize(ranked_) * 7 / 8);
}

bool Recomputation::free_one() {
  for (;;) {
    if (ranked_.empty()) rank_candidates();
    if (ranked_.empty()) return false;
    const auto [earlier_gain, tensor] = ranked_.back();
    ranked_.pop_back();
    Outcome next = without(tensor);
    if (gain_of(next) < 0.7 * earlier_gain) continue;
    is_freed_[tensor] = true;
    current_ = std::move(next);
    return true;
  }
}

EntryPlan Recomputation::plan() const {
  EntryPlan result = plan_;
  result.actions.clear();
  std::vector<std::map<int, int>> renamed(current_.runs.size());
  std::map<int, int> copies;
  for_each_use(current_.runs, [&](int run, int tensor, bool is_copy) {
    if (!is_copy) return;
    if (copies.emplace(tensor, result.storage.size()).second) result.storage.push_back(plan_.storage[tensor]);
    renamed[run][tensor] = copies.at(tensor);
  });
  for (std::size_t run = 0; run < renamed.size(); ++run) {
    const int first = steps_[current_.runs[run].step].first_action;
    for (Action action : std::span(plan_.actions).subspan(first, plan_.actions[first].extent())) {
      for (int& used : action.storage) used = renamed[run].contains(used) ? renamed[run].at(used) : used;
      result.actions.push_back(std::move(action));
    }
  }
  return result;
}

} // namespace halograd::backend
