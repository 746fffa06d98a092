#include "autotuner/search/guide.h"

#include <algorithm>
#include <cmath>

#include "autotuner/hardware/cores.h"
#include "autotuner/measure/candidates.h"
#include "autotuner/search/belief.h"

namespace halograd::tuning {

using backend::Choice;
using backend::Kernel;
using backend::Schedule;

namespace {

constexpr std::size_t generation_size = std::size_t{2} * cost::network::readers;
constexpr int most_generations = 8;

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

/// Of a search's measurements, those that a belief takes in: the first, which is the default's, the fastest and the
/// newest. Its work grows with the square of their number.
std::vector<Measurement> most_telling(const Evolution& evolution) {
  constexpr std::size_t each = 32;
  const std::vector<Measurement>& history = evolution.history();
  const std::vector<Measurement>& ranking = evolution.ranking();
  const double slowest = ranking.size() > each ? ranking[each].seconds.value_or(0) : INFINITY;
  std::vector<Measurement> kept;
  for (std::size_t i = 0; i < history.size(); ++i) {
    if (history[i].seconds && (i == 0 || history[i].seconds < slowest || i + each >= history.size()))
      kept.push_back(history[i]);
  }
  return kept;
}

} // namespace

bool knows(const cost::CostModel& model, const backend::Target& target) {
  const cost::Term* isa = model.vocabulary().find(cost::Part::Hardware, "isa");
  return !target.gpu || (isa != nullptr && isa->words.contains(target.gpu->isa));
}

Guide::Subject& Guide::subject(const Kernel& kernel) {
  if (!subjects_.contains(&kernel)) subjects_.emplace(&kernel, Subject{{kernel, hardware_.target, hardware_.fields}});
  return subjects_.at(&kernel);
}

std::vector<Schedule> Guide::write(const Kernel& kernel, std::size_t count) {
  if (count > cost::network::readers) {
    std::vector<Schedule> all = write(kernel, cost::network::readers);
    std::ranges::move(write(kernel, count - all.size()), std::back_inserter(all));
    return all;
  }
  const Description& description = subject(kernel).description;
  std::vector<Schedule> schedules(count);
  std::vector<std::vector<std::int64_t>> answers(count);
  std::vector<std::optional<Choice>> open(count, Choice());
  cost::Pool questions = description.pool();
  // Each pass replays every schedule's answers so far, and asks the model all the next questions in one call.
  while (std::ranges::any_of(open, &std::optional<Choice>::has_value)) {
    questions.trials.assign(count, {});
    for (std::size_t i = 0; i < count; ++i) {
      if (!std::exchange(open[i], std::nullopt)) continue;
      cost::Trial so_far;
      schedules[i] = description.space().make([&](const Choice& choice) {
        const std::size_t asked = so_far.schedule.size();
        if (open[i] || (choice.values.size() == 1 && asked > 0)) return choice.preferred;
        if (asked == answers[i].size()) open[i] = choice;
        const std::int64_t value = open[i] ? choice.preferred : answers[i][asked];
        add_decision(so_far, choice, value);
        return value;
      });
      if (open[i]) questions.trials[i] = std::move(so_far);
    }
    const std::vector<cost::CostModel::Logits> logits = model_.last_decision(questions);
    for (std::size_t i = 0; i < count; ++i) {
      if (const std::optional<Choice>& choice = open[i]) answers[i].push_back(sample(*choice, logits[i], random_));
    }
  }
  return schedules;
}

void Guide::score(Subject& subject, const std::vector<Schedule>& schedules) {
  cost::Pool pool = subject.description.pool();
  std::vector<Scored*> fresh;
  for (const Schedule& schedule : schedules) {
    const auto [entry, is_new] = subject.scored.try_emplace(to_string(schedule), Scored{{schedule}});
    if (!is_new) continue;
    fresh.push_back(&entry->second);
    pool.trials.push_back(subject.description.trial({schedule}));
  }
  const std::vector<cost::Forecast> forecasts = model_.forecast(pool);
  for (std::size_t i = 0; i < fresh.size(); ++i) {
    fresh[i]->seconds = forecasts[i].seconds;
    const Schedule& usual = subject.description.usual();
    fresh[i]->spread = fresh[i]->schedule == usual ? 0 : forecasts[i].spread;
    // That depends on where the system puts the threads on the day, which no record foretells.
    fresh[i]->latency = std::max(with_dispatch_latency(fresh[i]->schedule, 0) - with_dispatch_latency(usual, 0), 0.0);
    fresh[i]->decisions = {.schedule = pool.trials[i].schedule, .defaults = pool.trials[i].defaults};
  }
}

Guide::Prediction Guide::predict(const Kernel& kernel, const Schedule& schedule) {
  score(subject(kernel), {schedule});
  const Prediction& scored = subject(kernel).scored.at(to_string(schedule));
  return scored;
}

Guide::Prediction Guide::predict(const backend::PlanDecision& decision, std::int64_t value) {
  const Choice& choice = decision.choice;
  cost::Pool pool{{with_core(hardware_.fields, target()), plan_task(decision.subject, choice.name, choice.preferred)}};
  for (const std::int64_t one : {choice.preferred, value})
    pool.trials.push_back(plan_trial(choice.name, one, choice.preferred));
  const std::vector<cost::Forecast> both = model_.forecast(pool);
  return {{{choice.name, value}}, both[1].seconds / both[0].seconds, value == choice.preferred ? 0 : both[1].spread};
}

std::vector<const Guide::Scored*> Guide::fastest(const Subject& subject, Outlook outlook, std::size_t count) {
  std::vector<const Scored*> all;
  for (const auto& [text, scored] : subject.scored) all.push_back(&scored);
  std::ranges::stable_sort(all, {}, outlook);
  all.resize(std::min(all.size(), count));
  return all;
}

void Guide::breed(Subject& subject, const std::vector<Schedule>& parents) {
  const backend::ScheduleSpace& space = subject.description.space();
  const auto parent = [&]() -> const Schedule& {
    return parents[std::geometric_distribution<std::size_t>(0.15)(random_) % parents.size()];
  };
  std::vector<Schedule> born;
  for (std::size_t attempt = 0; attempt < 3 * generation_size && born.size() < generation_size; ++attempt) {
    const Schedule& first = parent();
    Schedule child = chance(0.25, random_) ? cross(space, first, parent(), random_) : mutate(space, first, random_);
    if (!subject.scored.contains(to_string(child)) && std::ranges::count(born, child) == 0)
      born.push_back(std::move(child));
  }
  score(subject, born);
}

void Guide::search(const Kernel& kernel, Outlook outlook, int generations) {
  Subject& own = subject(kernel);
  std::vector<Schedule> first = write(kernel, cost::network::readers);
  first.push_back(own.description.usual());
  score(own, first);
  for (int generation = 0; generation < generations; ++generation) {
    std::vector<Schedule> parents;
    for (const Scored* one : fastest(own, outlook, generation_size)) parents.push_back(one->schedule);
    if (generation < 2) parents.insert(parents.begin(), own.description.usual());
    breed(own, parents);
  }
}

std::vector<Schedule> Guide::propose(const Kernel& kernel, Evolution& evolution, const Schedule& incumbent,
                                     std::size_t count) {
  Subject& own = subject(kernel);
  const Schedule& usual = own.description.usual();
  if (own.scored.size() < generation_size) search(kernel, &Prediction::lower_quartile, most_generations / 2);
  // The neighbours of what was fast count, whatever the model thought of them.
  const std::vector<Measurement> measured = most_telling(evolution);
  std::vector<Schedule> parents = {incumbent};
  for (std::size_t i = 0; i < std::min<std::size_t>(3, evolution.ranking().size()); ++i)
    parents.push_back(evolution.ranking()[i].schedule);
  breed(own, parents);
  std::vector<Schedule> known = {usual};
  for (const Measurement& one : measured) known.push_back(one.schedule);
  score(own, known);

  Belief belief;
  std::map<std::string, std::size_t> numbers;
  std::vector<std::pair<std::size_t, const Schedule*>> left;
  for (const auto& [text, scored] : own.scored) {
    numbers[text] = belief.add(scored.decisions, {scored.seconds, scored.spread});
    if (evolution.is_new(scored.schedule)) left.emplace_back(numbers[text], &scored.schedule);
  }
  std::vector<std::pair<std::size_t, double>> observations;
  for (const Measurement& one : measured)
    observations.emplace_back(numbers.at(to_string(one.schedule)),
                              with_dispatch_latency(one.schedule, one.seconds.value_or(0)));
  belief.observe(observations);
  if (measured.empty()) belief.await(numbers.at(to_string(usual)));
  std::vector<Schedule> chosen;
  while (chosen.size() < count && !left.empty()) {
    const auto best =
        std::ranges::max_element(left, {}, [&](const auto& one) { return belief.expected_improvement(one.first); });
    evolution.claim(chosen.emplace_back(*best->second));
    belief.await(best->first);
    left.erase(best);
  }
  return chosen;
}

Guide::Prediction Guide::choose(const Kernel& kernel, const std::vector<Measurement>& known, double share) {
  Subject& own = subject(kernel);
  const Schedule& usual = own.description.usual();
  const auto measured = [&](const Schedule& schedule) {
    return std::ranges::find(known, schedule, &Measurement::schedule);
  };
  if (known.size() > 1 && measured(usual) != known.end()) {
    Prediction best = {usual, measured(usual)->seconds.value_or(INFINITY)};
    for (const Measurement& one : known) {
      if (one.seconds && is_clearly_faster(one.schedule, *one.seconds, best.schedule, best.seconds))
        best = {one.schedule, *one.seconds};
    }
    return best;
  }
  if (!knows(model_, target())) return {usual, NAN};
  constexpr double large_share = 0.02;
  search(kernel, &Prediction::upper_quartile,
         static_cast<int>(most_generations * std::sqrt(std::min(share / large_share, 1.0))));
  for (const Scored* one : fastest(own, &Prediction::upper_quartile, SIZE_MAX)) {
    if (measured(one->schedule) == known.end() || measured(one->schedule)->seconds)
      return predict(kernel, one->schedule);
  }
  return {usual, NAN};
}

} // namespace halograd::tuning
