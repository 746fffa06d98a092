#include "costmodel/evaluation.h"

#include <algorithm>
#include <cmath>
#include <future>

#include "costmodel/boosted_trees.h"

namespace halograd::cost {
namespace {

using Costs = std::vector<std::vector<double>>;

Ranking mean_ranking(const std::vector<Pool>& test, const Costs& costs) {
  Ranking mean;
  for (std::size_t i = 0; i < test.size(); ++i) {
    std::vector<double> seconds;
    for (const Trial& trial : test[i].trials) seconds.push_back(trial.seconds.value_or(INFINITY));
    mean.add(judge_ranking(costs[i], seconds), 1 / static_cast<double>(test.size()));
  }
  return mean;
}

/// A trial without a cost comes last. Nothing if no trial that ran has one.
std::optional<Costs> costs_by(const std::vector<Pool>& test, std::optional<double> (*cost)(const Trial&)) {
  Costs costs;
  bool any = false;
  for (const Pool& pool : test) {
    costs.emplace_back();
    for (const Trial& trial : pool.trials) {
      costs.back().push_back(cost(trial).value_or(INFINITY));
      any = any || (trial.seconds && cost(trial));
    }
  }
  return any ? std::optional(costs) : std::nullopt;
}

/// The default comes first, and then the schedules that overrule the heuristic least often.
std::optional<double> heuristic(const Trial& trial) {
  return trial.defaults.empty() ? std::nullopt : std::optional<double>(departures(trial));
}

std::optional<double> second_timing(const Trial& trial) { return trial.repeat; }

Costs model_costs(std::span<const Pool> training, std::span<const Pool> test, const TrainOptions& options,
                  int threads) {
  Model model(options.seed, threads);
  train(model, training, options);
  return model.predict(test);
}

Standing standing(const char* ranker, const std::vector<Pool>& test, const std::optional<Costs>& costs,
                  const char* missing = "") {
  return costs ? Standing{ranker, mean_ranking(test, *costs)} : Standing{ranker, {}, missing};
}

void add_untrained(std::vector<Standing>& standings, const std::vector<Pool>& test) {
  standings.push_back(
      standing("default heuristic", test, costs_by(test, heuristic), "the records are not of halograd's kernels"));
  standings.push_back(standing("random order", test, costs_by(test, [](const Trial&) { return std::optional(0.0); })));
  standings.push_back(
      standing("noise ceiling", test, costs_by(test, second_timing), "the records were timed only once"));
}

std::vector<Pool> without_hardware(std::vector<Pool> pools) {
  for (Pool& pool : pools) pool.hardware.clear();
  return pools;
}

} // namespace

std::vector<Standing> evaluate(const std::vector<Pool>& pools, const Split& split, const TrainOptions& options,
                               int threads) {
  std::vector<Pool> training;
  std::vector<Pool> test;
  for (const std::size_t i : split.training) training.push_back(pools[i]);
  for (const std::size_t i : split.test) test.push_back(as_test(pools[i]));

  // Two models on half of the threads each finish sooner than one after the other.
  const int half = std::max(threads / 2, 1);
  std::future<Costs> blind = std::async(threads > 1 ? std::launch::async : std::launch::deferred, [&] {
    return model_costs(without_hardware(training), without_hardware(test), {options.steps, options.seed}, half);
  });
  std::vector<Standing> standings = {standing("model", test, model_costs(training, test, options, half))};
  standings.push_back(standing("model without hardware", test, blind.get()));
  standings.push_back(
      standing("boosted trees", test, boosted_tree_costs(training, test, threads), "libxgboost is not installed"));
  add_untrained(standings, test);
  return standings;
}

std::vector<Standing> evaluate(Model& model, const std::vector<Pool>& pools) {
  std::vector<Standing> standings = {standing("model", pools, model.predict(pools))};
  add_untrained(standings, pools);
  return standings;
}

} // namespace halograd::cost
