#include "autotuner/search/guide.h"

#include <algorithm>
#include <cmath>

#include "autotuner/measure/candidates.h"
#include "costmodel/training/training.h"

namespace halograd::tuning {

using backend::Choice;
using backend::Kernel;
using backend::Schedule;

namespace {

constexpr std::size_t generation_size = cost::Batch::places;
/// Smaller gains are within the noise of the records.
constexpr double clear_gain = 0.98;

/// A search by predicted time also finds the cost model's errors. So a schedule is penalised for each decision that
/// departs from the default, and for being slower by the cycle estimate.
double doubt(const cost::Trial& trial, const cost::Trial& usual) {
  const auto counted = [](const cost::Trial& t) {
    return cost::number_in(t.derived, backend::estimate_trait).value_or(1);
  };
  return std::pow(1.013, departures(trial)) * std::max(counted(trial) / counted(usual), 1.0);
}

/// Draws one of the legal values, with the probability that the cost model gives its class.
std::int64_t sample(const Choice& choice, const cost::CostModel::Logits& logits, std::mt19937_64& random) {
  std::vector<int> classes;
  for (const std::int64_t value : choice.values)
    classes.push_back(cost::class_of(static_cast<double>(value), static_cast<double>(choice.preferred)));
  float top = -INFINITY;
  for (const int one : classes) top = std::max(top, logits[one]);
  std::vector<double> odds;
  for (const int one : classes)
    odds.push_back(std::exp(logits[one] - top) / static_cast<double>(std::ranges::count(classes, one)));
  return choice.values[std::discrete_distribution<std::size_t>(odds.begin(), odds.end())(random)];
}

/// The penalty for resembling a schedule that is being measured anyway, from which little more would be learned.
double likeness_penalty(const Schedule& a, const Schedule& b) { return 1 + 0.04 * std::exp2(1 - distance(a, b)); }

/// Whether both give each thread about the same part of the data.
bool place_data_alike(const Schedule& a, const Schedule& b) {
  const auto value = [](const Schedule& schedule, std::string_view name) {
    const auto decision = std::ranges::find(schedule, name, &backend::Decision::name);
    return decision != schedule.end() ? decision->value : 0;
  };
  return value(a, "parallel") == value(b, "parallel") && value(a, "tasks_panel_major") == value(b, "tasks_panel_major");
}

} // namespace

bool knows(const cost::CostModel& model, const backend::Target& target) {
  const cost::Term* isa = model.vocabulary().find(cost::Part::Hardware, "isa");
  return !target.gpu || (isa != nullptr && isa->words.contains(target.gpu->isa));
}

Guide::Subject& Guide::subject(const Kernel& kernel) {
  if (!subjects_.contains(&kernel)) {
    const Description description(kernel, hardware_.target, hardware_.fields);
    subjects_.emplace(&kernel, Subject{description, description.pool()});
  }
  return subjects_.at(&kernel);
}

std::vector<Schedule> Guide::write(const Kernel& kernel, std::size_t count) {
  const Description& description = subject(kernel).description;
  std::vector<Schedule> schedules(count);
  std::vector<std::vector<std::int64_t>> answers(count);
  // Each pass replays every schedule's answers so far, and asks the model all the next questions in one call.
  for (bool asking = true; asking;) {
    cost::Pool questions = description.pool();
    std::vector<std::pair<std::size_t, Choice>> open;
    for (std::size_t i = 0; i < count; ++i) {
      cost::Trial so_far;
      std::size_t asked = 0;
      schedules[i] = description.space().make([&](const Choice& choice) {
        if (asked > answers[i].size()) return choice.preferred;
        const bool is_open = choice.values.size() > 1;
        const std::int64_t value = is_open && asked < answers[i].size() ? answers[i][asked] : choice.preferred;
        add_decision(so_far, choice, value);
        if (is_open && asked++ == answers[i].size()) open.emplace_back(i, choice);
        return value;
      });
      if (asked > answers[i].size()) questions.trials.push_back(std::move(so_far));
    }
    const std::vector<cost::CostModel::Logits> logits = model_.last_decision(questions);
    for (std::size_t q = 0; q < open.size(); ++q)
      answers[open[q].first].push_back(sample(open[q].second, logits[q], random_));
    asking = !open.empty();
  }
  return schedules;
}

double Guide::predict(const Kernel& kernel, const Schedule& schedule) {
  const Description& description = subject(kernel).description;
  cost::Pool pool = description.pool();
  pool.trials.push_back(description.trial({schedule}));
  return model_.predict(pool).front();
}

std::vector<Guide::Prediction> Guide::search(const Kernel& kernel, std::vector<Schedule> parents, int generations,
                                             double caution) {
  const Description& description = subject(kernel).description;
  const cost::Trial usual = description.trial({description.space().closest({})});
  std::vector<Prediction> population;
  std::set<std::string> seen;
  std::vector<Schedule> born;
  const auto bear = [&](Schedule schedule) {
    if (seen.insert(to_string(schedule)).second) born.push_back(std::move(schedule));
  };
  const auto score = [&] {
    cost::Pool pool = description.pool();
    for (const Schedule& schedule : born) pool.trials.push_back(description.trial({schedule}));
    const std::vector<double> seconds = model_.predict(pool);
    for (std::size_t i = 0; i < born.size(); ++i) {
      const double doubted = seconds[i] * std::pow(doubt(pool.trials[i], usual), caution);
      population.push_back({born[i], with_dispatch_latency(born[i], doubted)});
    }
    std::ranges::stable_sort(population, {}, &Prediction::seconds);
    born.clear();
  };
  for (Schedule& schedule : write(kernel, generation_size - parents.size())) bear(std::move(schedule));
  for (const Schedule& schedule : parents) bear(schedule);
  score();
  const auto parent = [&]() -> const Schedule& {
    if (chance(0.2, random_)) return parents[random_() % parents.size()];
    return population[std::geometric_distribution<std::size_t>(0.08)(random_) % population.size()].schedule;
  };
  for (int generation = 0; generation < generations; ++generation) {
    for (std::size_t attempt = 0; attempt < 4 * generation_size && born.size() < generation_size; ++attempt) {
      const Schedule& first = parent();
      bear(chance(0.2, random_) ? cross(description.space(), first, parent(), random_)
                                : mutate(description.space(), first, random_));
    }
    score();
  }
  return population;
}

void Guide::introduce(const Description& description) {
  cost::Pool sample; // without hardware, since the cost model has no records of this machine
  for (std::size_t i = 0; i < generation_size; ++i)
    sample.trials.push_back(description.trial({description.space().random(random_)}));
  const auto has_new_decision = [&](const cost::Trial& trial) {
    return std::ranges::any_of(trial.schedule, [&](const cost::Field& decision) {
      return model_.vocabulary().find(cost::Part::Schedule, decision.name) == nullptr;
    });
  };
  if (std::ranges::any_of(sample.trials, has_new_decision)) model_.grow({&sample, 1}, random_);
}

void Guide::learn(Subject& subject, const std::vector<Measurement>& history) {
  std::vector<cost::Trial>& trials = subject.measured.trials;
  if (history.size() < 2 || history.size() == trials.size()) return;
  const bool is_first = trials.empty();
  if (is_first && hardware_.target.gpu) introduce(subject.description);
  while (trials.size() < history.size()) trials.push_back(subject.description.trial(history[trials.size()]));
  cost::fine_tune(model_, subject.measured, learned_, random_);
  if (is_first) learned_.push_back(&subject.measured);
}

std::vector<Schedule> Guide::propose(const Kernel& kernel, Evolution& evolution, const Schedule& incumbent,
                                     std::size_t count) {
  learn(subject(kernel), evolution.history());
  std::vector<Schedule> parents = {incumbent};
  for (std::size_t i = 0; i < std::min<std::size_t>(3, evolution.ranking().size()); ++i)
    parents.push_back(evolution.ranking()[i].schedule);
  std::vector<Prediction> left = search(kernel, parents, 5, 1);
  std::erase_if(left, [&](const Prediction& one) { return !evolution.is_new(one.schedule); });
  std::vector<Schedule> chosen;
  while (chosen.size() < count && !left.empty()) {
    const auto best = std::ranges::min_element(left, {}, &Prediction::seconds);
    evolution.claim(chosen.emplace_back(best->schedule));
    left.erase(best);
    for (Prediction& other : left) other.seconds *= likeness_penalty(other.schedule, chosen.back());
  }
  return chosen;
}

Guide::Prediction Guide::choose(const Kernel& kernel, const std::vector<Measurement>& known) {
  const Schedule usual = default_schedule(kernel, hardware_.target);
  std::vector<Prediction> options;
  std::set<std::string> failed;
  for (const Measurement& one : known) {
    if (one.seconds)
      options.push_back({one.schedule, *one.seconds});
    else
      failed.insert(to_string(one.schedule));
  }
  std::ranges::stable_sort(options, {}, &Prediction::seconds);
  const auto find_usual = [&] { return std::ranges::find(options, usual, &Prediction::schedule); };
  const bool unmeasured = options.size() < 2 || find_usual() == options.end();
  if (unmeasured && !knows(model_, hardware_.target)) return {usual, NAN};
  if (unmeasured) options = search(kernel, {usual}, 8, 3); // no measurement will catch a mistake
  // The training records time kernels alone, but the best use of threads in a step depends on which core's cache the
  // neighbouring kernels left the data in.
  const auto wins = [&, bar = clear_gain * find_usual()->seconds](const Prediction& one) {
    return one.seconds < bar && place_data_alike(one.schedule, usual) && !failed.contains(to_string(one.schedule));
  };
  const auto winner = std::ranges::find_if(options, wins);
  const Prediction& chosen = winner != options.end() ? *winner : *find_usual();
  return {chosen.schedule, unmeasured ? predict(kernel, chosen.schedule) : chosen.seconds};
}

int choose_unmeasured(const backend::Plan& plan, int entry, Guide& guide, Database& database,
                      const std::function<bool()>& must_stop) {
  std::set<int> done;
  int left = 0;
  for (const backend::Action& action : plan.entries[entry].actions) {
    if (action.kernel < 0 || !done.insert(action.kernel).second) continue;
    const Kernel& kernel = plan.kernels[action.kernel];
    if (database.choice(kernel)) continue;
    if (must_stop()) {
      ++left;
      continue;
    }
    const Guide::Prediction predicted = guide.choose(kernel, database.measurements(kernel));
    if (!std::isnan(predicted.seconds)) database.predict(kernel, predicted.schedule, predicted.seconds);
  }
  return left;
}

} // namespace halograd::tuning
