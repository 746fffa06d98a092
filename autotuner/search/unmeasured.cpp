#include "autotuner/search/unmeasured.h"

#include <numeric>

#include "support/statistics.h"

namespace halograd::tuning {
namespace {

using backend::Kernel;
using backend::Plan;

/// In the unit of `Subject::work`.
double rough_cycles(const Plan& plan, int entry) {
  const std::vector<double> executions = executions_of(plan, entry, 1);
  double cycles = 0;
  for (std::size_t i = 0; i < executions.size(); ++i)
    cycles += executions[i] * (plan.kernels[i].flops() / 32 + bytes_moved(plan.kernels[i]) / 8);
  return std::max(cycles, 1.0);
}

/// Changes of decisions of one name, which cost memory alike.
struct PlanChanges {
  std::vector<std::pair<backend::Subject, backend::Decision>> values;
  double gain = 0; ///< as a share of the step
};

std::map<std::string, PlanChanges> wanted_changes(const Plan& plan, int entry, Guide& guide, const Database& database) {
  std::set<std::pair<std::string, std::string>> timed;
  for (const PlanTrial& trial : database.plan_trials()) timed.emplace(trial.subject.digest, trial.decision.name);
  const double whole = rough_cycles(plan, entry);
  std::map<std::string, PlanChanges> wanted;
  for (const backend::PlanDecision& decision : plan.decisions) {
    const backend::Choice& choice = decision.choice;
    if (!decision.concerns(plan.entries[entry].entry.name) || choice.values.size() < 2 ||
        timed.contains({decision.subject.digest, choice.name}))
      continue;
    const Guide::Prediction present = guide.predict(decision, decision.value);
    Guide::Prediction best = present;
    for (const std::int64_t value : choice.values)
      best = std::ranges::min(best, guide.predict(decision, value), {}, &Guide::Prediction::upper_quartile);
    if (best.schedule == present.schedule) continue;
    wanted[choice.name].values.emplace_back(decision.subject, best.schedule.front());
    wanted[choice.name].gain += (1 - best.seconds / present.seconds) * std::min(decision.subject.work / whole, 1.0);
  }
  return wanted;
}

} // namespace

std::vector<double> predicted_seconds(const Plan& plan, int entry, const std::vector<backend::Schedule>& schedules,
                                      Guide& guide) {
  std::vector<double> seconds = executions_of(plan, entry, guide.target().threads);
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    if (seconds[i] > 0) seconds[i] *= guide.predict(plan.kernels[i], schedules[i]).seconds;
  }
  return seconds;
}

double predicted_plan_ratio(const Plan& plan, int entry, Guide& guide) {
  const double whole = rough_cycles(plan, entry);
  double ratio = 1;
  for (const backend::PlanDecision& decision : plan.decisions) {
    if (decision.value != decision.choice.preferred && decision.concerns(plan.entries[entry].entry.name))
      ratio *= std::pow(guide.predict(decision, decision.value).seconds, std::min(decision.subject.work / whole, 1.0));
  }
  return ratio;
}

std::optional<int> choose_plan_unmeasured(Plan& plan, const MakePlan& make, int entry, Guide& guide, Database& database,
                                          const PlanSearchOptions& options) {
  int made = 0;
  const std::vector<double> executions = executions_of(plan, entry, 1);
  for (std::size_t i = 0; i < executions.size(); ++i) {
    if (executions[i] > 0 && database.choice(plan.kernels[i])) return std::nullopt;
  }
  for (const auto& [name, changes] : wanted_changes(plan, entry, guide, database)) {
    if (changes.gain < options.least_gain || options.interrupted() || now() > options.deadline) continue;
    backend::PlanSchedules schedules = database.plan_schedules();
    for (const auto& [subject, decision] : changes.values) set_decision(schedules[subject.digest], decision);
    Plan changed = make(backend::replay_plan(std::move(schedules)));
    if (changes.gain < options.gain_needed(plan, changed)) continue;
    for (const auto& [subject, decision] : changes.values) database.predict(subject, decision);
    plan = std::move(changed);
    made += static_cast<int>(changes.values.size());
  }
  return made;
}

int choose_unmeasured(const Plan& plan, int entry, Guide& guide, Database& database, const std::set<int>& only,
                      const std::function<bool()>& must_stop) {
  std::vector<backend::Schedule> usual;
  usual.reserve(plan.kernels.size());
  for (const Kernel& kernel : plan.kernels) usual.push_back(guide.description(kernel).usual());
  const std::vector<double> seconds = predicted_seconds(plan, entry, usual, guide);
  const double whole = std::accumulate(seconds.begin(), seconds.end(), 0.0);
  std::vector<int> order = backend::iota_vector(0, std::ssize(seconds));
  std::ranges::stable_sort(order, std::greater(), [&](int i) { return seconds[i]; });
  int left = 0;
  for (const int i : order) {
    const Kernel& kernel = plan.kernels[i];
    if (seconds[i] == 0 || (!only.empty() && !only.contains(i)) || database.choice(kernel)) continue;
    if (must_stop()) {
      ++left;
      continue;
    }
    const Guide::Prediction predicted = guide.choose(kernel, database.measurements(kernel), seconds[i] / whole);
    if (std::isfinite(predicted.seconds)) database.predict(kernel, predicted.schedule, predicted.seconds);
  }
  return left;
}

} // namespace halograd::tuning
