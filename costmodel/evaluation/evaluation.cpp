#include "costmodel/evaluation/evaluation.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <map>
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

/// The mean of what several seeds gave.
Standing over_seeds(const char* ranker, const std::vector<Ranking>& rankings) {
  Ranking mean;
  for (const Ranking& one : rankings) mean.add(one, 1 / static_cast<double>(rankings.size()));
  Ranking range;
  for (const auto figure : {&Ranking::top1, &Ranking::top5, &Ranking::top10, &Ranking::tau}) {
    const auto [least, most] = std::ranges::minmax(rankings, {}, figure);
    range.*figure = most.*figure - least.*figure;
  }
  return {ranker, mean, "", rankings.size() > 1 ? std::optional(range) : std::nullopt};
}

Standing standing(const char* ranker, const std::vector<Pool>& test, const std::optional<Costs>& costs,
                  const char* missing = "") {
  return costs ? Standing{ranker, mean_ranking(test, *costs)} : Standing{ranker, {}, missing};
}

void add_untrained(std::vector<Standing>& standings, const std::vector<Pool>& test) {
  standings.push_back(
      standing("cycle estimate", test, costs_by(test, &Trial::estimate), "the records are not of halograd's kernels"));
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

/// Each pool gets the hardware tokens of another machine from the training: a GPU those of a GPU, and a processor those
/// of a processor. Nothing if one finds none.
std::optional<std::vector<Pool>> with_other_hardware(std::vector<Pool> pools, const std::vector<Pool>& training) {
  std::map<std::string, const Fields*> machines;
  for (const Pool& pool : training) machines.emplace(key_of(lasting_part(pool.hardware)), &pool.hardware);
  for (std::size_t i = 0; i < pools.size(); ++i) {
    auto others = machines;
    others.erase(key_of(lasting_part(pools[i].hardware)));
    const auto is_gpu = [](const Fields& hardware) { return find(hardware, "warp") != nullptr; };
    std::erase_if(others, [&](const auto& other) { return is_gpu(*other.second) != is_gpu(pools[i].hardware); });
    if (others.empty()) return std::nullopt;
    pools[i].hardware = *std::next(others.begin(), static_cast<std::ptrdiff_t>(i % others.size()))->second;
  }
  return pools;
}

/// Does the jobs on so many threads. Several models on one thread each finish sooner than one after the other.
void do_all(const std::vector<std::function<void(int threads)>>& jobs, int threads) {
  const int workers = std::min(threads, static_cast<int>(jobs.size()));
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> running;
  running.reserve(workers);
  for (int i = 0; i < workers; ++i) {
    running.push_back(std::async(std::launch::async, [&] {
      for (std::size_t job = next++; job < jobs.size(); job = next++) jobs[job](threads / workers);
    }));
  }
  for (std::future<void>& worker : running) worker.get();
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
  top10 += fraction * other.top10;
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
    const auto top = [&](std::size_t count) {
      double least = INFINITY;
      for (std::size_t k = 0; k < std::min(count, order.size()); ++k) least = std::min(least, seconds[order[k]]);
      return best / least;
    };
    ranking.add({.top1 = top(1), .top5 = top(5), .top10 = top(10)}, 1.0 / orders);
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

std::vector<Standing> evaluate(const std::vector<Pool>& pools, const Split& split, const EvaluationOptions& options) {
  std::vector<Pool> training;
  std::vector<Pool> test;
  for (const std::size_t i : split.training) training.push_back(pools[i]);
  for (const std::size_t i : split.test) test.push_back(as_test(pools[i]));

  const std::optional<std::vector<Pool>> swapped = with_other_hardware(test, training);
  std::vector<Ranking> plain(options.seeds);
  std::vector<Ranking> misled(options.seeds);
  std::vector<Ranking> blind(options.seeds);
  std::vector<std::function<void(int)>> jobs;
  for (int i = 0; i < options.seeds; ++i) {
    const auto trained = [&, i](std::span<const Pool> records, std::span<const Pool> simulation, bool shows,
                                int threads) {
      TrainOptions own = {.steps = options.training.steps, .seed = options.training.seed + i, .simulated = simulation};
      if (shows) own.progress = options.training.progress;
      CostModel model = options.start(own.seed, threads);
      train(model, records, own);
      return model;
    };
    jobs.emplace_back([&, i, trained](int threads) {
      CostModel model = trained(training, options.training.simulated, i + 1 == options.seeds, threads);
      plain[i] = mean_ranking(test, model.predict(test));
      if (swapped) misled[i] = mean_ranking(test, model.predict(*swapped));
    });
    if (!split.is_of_hardware) continue;
    jobs.emplace_back([&, i, trained](int threads) {
      const std::span<const Pool> simulation = options.training.simulated;
      CostModel model =
          trained(without_hardware(training), without_hardware({simulation.begin(), simulation.end()}), false, threads);
      blind[i] = mean_ranking(test, model.predict(without_hardware(test)));
    });
  }
  do_all(jobs, options.threads);
  std::vector<Standing> standings = {over_seeds("model", plain)};
  if (swapped) standings.push_back(over_seeds("model with swapped tokens", misled));
  if (split.is_of_hardware) standings.push_back(over_seeds("model without hardware", blind));
  standings.push_back(standing("boosted trees", test, boosted_tree_costs(training, test, options.threads),
                               "libxgboost is not installed"));
  add_untrained(standings, test);
  return standings;
}

std::vector<Standing> evaluate(CostModel& model, const std::vector<Pool>& pools) {
  std::vector<Standing> standings = {standing("model", pools, model.predict(pools))};
  add_untrained(standings, pools);
  return standings;
}

} // namespace halograd::cost
