#include "costmodel/evaluation/evaluation.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>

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
std::optional<Costs> costs_by(const std::vector<Pool>& test,
                              const std::function<std::optional<double>(const Trial&)>& cost) {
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

/// The ranking of the default heuristic: by the number of decisions that depart from their preferred values.
std::optional<double> heuristic(const Trial& trial) {
  return trial.defaults.empty() ? std::nullopt : std::optional<double>(departures(trial));
}

Costs model_costs(std::span<const Pool> training, std::span<const Pool> test, const TrainOptions& options,
                  int threads) {
  CostModel model(options.seed, threads);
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
      standing("noise ceiling", test, costs_by(test, &Trial::repeat), "the records were timed only once"));
}

std::vector<Pool> without_hardware(std::vector<Pool> pools) {
  for (Pool& pool : pools) pool.hardware.clear();
  return pools;
}

/// The pairs of equal elements in a sorted list.
template <class T> double tied_pairs(const std::vector<T>& list) {
  double pairs = 0;
  for (std::size_t i = 1, run = 0; i < list.size(); ++i) {
    run = list[i] == list[i - 1] ? run + 1 : 0;
    pairs += static_cast<double>(run);
  }
  return pairs;
}

/// Sorts, and returns how many pairs were out of order.
double sort_counting(std::span<double> values) {
  if (values.size() < 2) return 0;
  const std::span left = values.first(values.size() / 2);
  const std::span right = values.subspan(left.size());
  double inversions = sort_counting(left) + sort_counting(right);
  for (const double value : right)
    inversions += static_cast<double>(left.end() - std::ranges::upper_bound(left, value));
  std::inplace_merge(values.begin(), values.begin() + std::ssize(left), values.end());
  return inversions;
}

} // namespace

void Ranking::add(const Ranking& other, double fraction) {
  top1 += fraction * other.top1;
  top5 += fraction * other.top5;
  tau += fraction * other.tau;
}

double kendall_tau(std::span<const double> a, std::span<const double> b) {
  std::vector<std::pair<double, double>> both;
  for (std::size_t i = 0; i < a.size(); ++i) both.emplace_back(a[i], b[i]);
  std::ranges::sort(both);
  std::vector<double> first;
  std::vector<double> second;
  for (const auto& [x, y] : both) {
    first.push_back(x);
    second.push_back(y);
  }
  const double discordant = sort_counting(second);
  const auto count = static_cast<double>(a.size());
  const double pairs = count * (count - 1) / 2;
  const double scale = std::sqrt((pairs - tied_pairs(first)) * (pairs - tied_pairs(second)));
  return scale > 0 ? (pairs - tied_pairs(first) - tied_pairs(second) + tied_pairs(both) - 2 * discordant) / scale : 0;
}

Ranking judge_ranking(std::span<const double> costs, std::span<const double> seconds) {
  constexpr int orders = 100;
  const double best = *std::ranges::min_element(seconds);
  std::vector<std::size_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 random(costs.size());
  Ranking ranking;
  for (int i = 0; i < orders; ++i) {
    std::ranges::shuffle(order, random);
    std::ranges::stable_sort(order, {}, [&](std::size_t trial) { return costs[trial]; });
    double among_five = INFINITY;
    for (std::size_t k = 0; k < std::min<std::size_t>(5, order.size()); ++k)
      among_five = std::min(among_five, seconds[order[k]]);
    ranking.add({best / seconds[order[0]], best / among_five}, 1.0 / orders);
  }
  std::vector<double> ran_costs;
  std::vector<double> ran_seconds;
  for (std::size_t i = 0; i < costs.size(); ++i) {
    if (!std::isfinite(seconds[i])) continue;
    ran_costs.push_back(costs[i]);
    ran_seconds.push_back(seconds[i]);
  }
  ranking.tau = kendall_tau(ran_costs, ran_seconds);
  return ranking;
}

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

std::vector<Standing> evaluate(CostModel& model, const std::vector<Pool>& pools) {
  std::vector<Standing> standings = {standing("model", pools, model.predict(pools))};
  add_untrained(standings, pools);
  return standings;
}

} // namespace halograd::cost
