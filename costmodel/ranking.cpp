#include "costmodel/ranking.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace halograd::cost {
namespace {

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

void Ranking::add(const Ranking& other, double share) {
  top1 += share * other.top1;
  top5 += share * other.top5;
  tau += share * other.tau;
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

} // namespace halograd::cost
