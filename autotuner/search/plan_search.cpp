#include "autotuner/search/plan_search.h"

#include "backends/plan/recompute.h"
#include "support/digest.h"
#include "support/statistics.h"

namespace halograd::tuning {
namespace {

using backend::Executable;
using backend::Plan;

constexpr std::size_t most_at_once = 6;

/// How often an entry point runs each kernel, by the kernel's identity.
using KernelCounts = std::map<std::string, std::int64_t>;

KernelCounts kernel_counts(const Plan& plan, int entry) {
  std::map<int, std::int64_t> by_number;
  for (const backend::Action& action : plan.entries[entry].actions)
    by_number[action.kernel] += action.slices * action.steps;
  by_number.erase(-1);
  KernelCounts counts;
  for (const auto& [number, count] : by_number) counts[plan.kernels[number].identity()] = count;
  return counts;
}

/// The kernels that one has and the other lacks, or has another number of times.
std::set<std::string> differing(const KernelCounts& a, const KernelCounts& b) {
  std::vector<std::pair<std::string, std::int64_t>> pairs;
  std::set_symmetric_difference(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(pairs));
  std::set<std::string> kernels;
  for (const auto& [kernel, count] : pairs) kernels.insert(kernel);
  return kernels;
}

std::vector<int> numbers_of(const std::set<std::string>& identities, const Plan& plan) {
  std::vector<int> numbers;
  for (int i = 0; i < std::ssize(plan.kernels); ++i) {
    if (identities.contains(plan.kernels[i].identity())) numbers.push_back(i);
  }
  return numbers;
}

/// The mean of a gain with a Laplace distribution, if a loss counts as none, since the change is then not kept.
double expected_gain(double centre, double spread) {
  return std::max(centre, 0.0) + spread / 2 * std::exp(-std::abs(centre) / spread);
}

/// A plan that is ready to run.
struct Built {
  Built(Plan own, const backend::Target& target, const Database& database)
      : plan(std::move(own)), executable(plan, target, database.schedules(plan)) {}

  Plan plan;
  Executable executable;
};

struct Change {
  PlanTrial trial;
  std::set<std::string> kernels; ///< those that it adds, removes or runs another number of times
  KernelCounts counts;           ///< of all kernels after it
  Plan plan;                     ///< with this change alone
};

class PlanSearch {
public:
  PlanSearch(const Plan& plan, const MakePlan& make, int entry, const backend::Target& target, StepTimer& timer,
             Database& database, const PlanSearchOptions& options, bool only_surveys)
      : make_(make), entry_(entry), target_(target), timer_(timer), database_(database), options_(options),
        only_surveys_(only_surveys), best_(std::make_unique<Built>(plan, target, database)) {
    for (const PlanTrial& trial : database.plan_trials()) {
      const auto is_its = [&](const backend::PlanDecision& d) { return d.subject.digest == trial.subject.digest; };
      if (std::ranges::any_of(plan.decisions, is_its)) earlier_ += tried_.insert(key_of(trial)).second ? 1 : 0;
      tried_.emplace(trial.subject.digest, trial.decision.name, trial.value_before);
    }
  }

  PlanSearchReport run(Plan& result) {
    double round_seconds = 0;
    while (!must_stop(round_seconds)) {
      const double start = now();
      std::vector<Change> changes = next_changes();
      if (changes.empty()) break;
      judge(changes);
      round_seconds = now() - start;
      options_.progress(report_.tried, report_.kept);
    }
    result = std::move(best_->plan);
    return report_;
  }

private:
  using Key = std::tuple<std::string, std::string, std::int64_t>;
  static Key key_of(const PlanTrial& trial) {
    return {trial.subject.digest, trial.decision.name, trial.decision.value};
  }

  int trials_left() const { return options_.trials ? *options_.trials - earlier_ - report_.tried : INT32_MAX; }

  bool must_stop(double needed) const {
    return options_.interrupted() || trials_left() <= 0 ||
           now() + std::max(needed, 10 * timer_.step_seconds()) > options_.deadline;
  }

  /// The share of its subject's time that a change can be hoped to save.
  double promise_of(const backend::PlanDecision& decision, std::int64_t value) const {
    if (only_surveys_) {
      const std::uint64_t bits =
          digest64(decision.subject.digest + to_string(backend::Schedule{{decision.choice.name, value}}));
      return std::pow(static_cast<double>(bits >> 11) * 0x1p-53, 3);
    }
    if (options_.guide == nullptr) return 1;
    const Guide::Prediction changed = options_.guide->predict(decision, value);
    const Guide::Prediction present = options_.guide->predict(decision, decision.value);
    return expected_gain(std::log(present.seconds / changed.seconds), std::max(changed.spread, present.spread));
  }

  /// The most promising first.
  std::vector<PlanTrial> untried() const {
    std::multimap<double, PlanTrial, std::greater<>> ranked;
    for (const backend::PlanDecision& decision : best_->plan.decisions) {
      if (!decision.concerns(best_->plan.entries[entry_].entry.name)) continue;
      for (const std::int64_t other : decision.choice.values) {
        const PlanTrial trial{.subject = decision.subject,
                              .decision = {decision.choice.name, other},
                              .value_before = decision.value,
                              .preferred = decision.choice.preferred};
        if (other != decision.value && !tried_.contains(key_of(trial)))
          ranked.emplace(decision.subject.work * promise_of(decision, other), trial);
      }
    }
    std::vector<PlanTrial> all;
    for (const auto& [promise, trial] : ranked) all.push_back(trial);
    return all;
  }

  /// Whether a change is judged alone, by the whole step's time, which shows all that it does to the caches.
  bool judges_whole_steps() const { return timer_.is_quick() && !only_surveys_; }

  Plan plan_with(const std::vector<const Change*>& changes) const {
    backend::PlanSchedules schedules = database_.plan_schedules();
    for (const Change* change : changes) set_decision(schedules[change->trial.subject.digest], change->trial.decision);
    return make_(backend::replay_plan(std::move(schedules)));
  }

  /// The weightiest changes that have no kernel in common.
  std::vector<Change> next_changes() {
    const std::size_t wanted = judges_whole_steps() ? 1 : std::min<std::size_t>(most_at_once, trials_left());
    const KernelCounts counts = kernel_counts(best_->plan, entry_);
    std::vector<Change> changes;
    std::set<std::string> taken; // kernels and subjects
    std::size_t overlapping = 0;
    for (const PlanTrial& trial : untried()) {
      if (changes.size() == wanted || overlapping == wanted || must_stop(0)) break;
      if (taken.contains(trial.subject.digest)) continue;
      Change change{trial};
      change.plan = plan_with({&change});
      change.counts = kernel_counts(change.plan, entry_);
      change.kernels = differing(counts, change.counts);
      if (change.kernels.empty()) {
        tried_.insert(key_of(trial));
      } else if (std::ranges::any_of(change.kernels,
                                     [&](const std::string& kernel) { return taken.contains(kernel); })) {
        ++overlapping;
      } else {
        taken.insert(change.kernels.begin(), change.kernels.end());
        taken.insert(trial.subject.digest);
        changes.push_back(std::move(change));
      }
    }
    return changes;
  }

  static std::vector<const Change*> all_of(const std::vector<Change>& changes) {
    std::vector<const Change*> all;
    all.reserve(changes.size());
    for (const Change& change : changes) all.push_back(&change);
    return all;
  }

  double gain_needed(const Plan& plan) const { return options_.gain_needed(best_->plan, plan); }

  /// Among many changes one is always lucky, so the winners have to win again, together and in the whole step.
  void judge(std::vector<Change>& changes) {
    Plan together = changes.size() == 1 ? changes[0].plan : plan_with(all_of(changes));
    const KernelCounts counts = kernel_counts(together, entry_);
    const auto is_intact = [&](const Change& change) {
      return std::ranges::all_of(change.kernels,
                                 [&](const std::string& k) { return counts.contains(k) == change.counts.contains(k); });
    };
    if (!std::ranges::all_of(changes, is_intact)) { // they act on each other, so the others wait for a later round
      changes.resize(1);
      together = changes[0].plan;
    }
    auto challenger = std::make_unique<Built>(std::move(together), target_, database_);
    const std::vector<StepTimer::Gain> gains = gains_of(all_of(changes), *challenger);
    std::vector<const Change*> winners;
    for (std::size_t i = 0; i < changes.size(); ++i) {
      if (!only_surveys_ && gains[i].share - gains[i].noise > gain_needed(changes[i].plan))
        winners.push_back(&changes[i]);
      changes[i].trial.seconds_before = gains[i].seconds_before;
      changes[i].trial.seconds = gains[i].seconds;
    }
    if (!winners.empty() && winners.size() < changes.size())
      challenger = std::make_unique<Built>(plan_with(winners), target_, database_);
    if (!winners.empty() && !is_confirmed(*challenger)) winners.clear();
    for (const Change& change : changes) {
      database_.record(change.trial, std::ranges::count(winners, &change) > 0);
      tried_.insert(key_of(change.trial));
      tried_.emplace(change.trial.subject.digest, change.trial.decision.name, change.trial.value_before);
    }
    report_.tried += static_cast<int>(changes.size());
    report_.kept += static_cast<int>(winners.size());
    if (!winners.empty()) best_ = std::move(challenger);
  }

  bool is_confirmed(const Built& challenger) {
    const Change all{.kernels = differing(kernel_counts(best_->plan, entry_), kernel_counts(challenger.plan, entry_))};
    const StepTimer::Gain gain = gains_of({&all}, challenger).front();
    return gain.share - gain.noise / 2 > gain_needed(challenger.plan);
  }

  std::vector<StepTimer::Gain> gains_of(const std::vector<const Change*>& changes, const Built& challenger) {
    constexpr double seconds = 0.4;
    std::vector<StepTimer::Part> parts;
    parts.reserve(changes.size());
    for (const Change* change : changes)
      parts.push_back({numbers_of(change->kernels, best_->plan), numbers_of(change->kernels, challenger.plan)});
    std::vector<StepTimer::Gain> gains = timer_.compare_parts(best_->executable, challenger.executable, parts,
                                                              timer_.is_quick() ? seconds / 3 : 2 * seconds);
    if (judges_whole_steps()) {
      const StepTimer::Comparison whole = timer_.compare(best_->executable, challenger.executable, -1, seconds);
      gains[0].share = 1 - whole.step_ratio;
      gains[0].noise = whole.step_noise;
    }
    return gains;
  }

  const MakePlan& make_;
  int entry_;
  const backend::Target& target_;
  StepTimer& timer_;
  Database& database_;
  const PlanSearchOptions& options_;
  bool only_surveys_;
  std::unique_ptr<Built> best_;
  std::set<Key> tried_;
  int earlier_ = 0; ///< of the database's trials, those that concern this plan
  PlanSearchReport report_;
};

} // namespace

double PlanSearchOptions::gain_needed(const Plan& before, const Plan& after) const {
  constexpr double any_process = 32e6; // bytes, beside which a small step's growth does not matter
  const auto bytes = [](const Plan& one) { return static_cast<double>(least_memory(one)) + any_process; };
  return least_gain + price_of_memory * std::log(std::max(bytes(after) / bytes(before), 1.0));
}

PlanSearchReport search_plan(Plan& plan, const MakePlan& make, int entry, const backend::Target& target,
                             StepTimer& timer, Database& database, const PlanSearchOptions& options) {
  return PlanSearch(plan, make, entry, target, timer, database, options, false).run(plan);
}

int survey_plan(const Plan& plan, const MakePlan& make, const backend::Target& target, StepTimer& timer,
                Database& database, const PlanSearchOptions& options) {
  Plan same;
  return PlanSearch(plan, make, timer.entry(), target, timer, database, options, true).run(same).tried;
}

} // namespace halograd::tuning
