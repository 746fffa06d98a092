#include "costmodel/network/cost_model.h"

#include <algorithm>
#include <cmath>

#include "backends/runtime/host/team.h"
#include "cost_network.h"

namespace halograd::cost {
namespace {

constexpr int most_threads = 8; // a call is too small for more threads
constexpr double first_deviation = 0.2;

} // namespace

using network::bag;

void Batch::resize(std::size_t tokens) {
  rows.resize(tokens * places * bag);
  weights.resize(tokens * places * bag);
  is_last.resize(tokens * places);
  next_class.resize(tokens * places);
  next_weight.resize(tokens * places);
}

void Batch::clear() {
  resize(0);
  importance.fill(0);
}

void Batch::set_prefix(int group, const std::array<Token, network::prefix_tokens>& tokens) {
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const std::size_t first = (group * tokens.size() + i) * bag;
    std::ranges::copy(tokens[i].rows, &prefix_rows[first]);
    std::ranges::copy(tokens[i].weights, &prefix_weights[first]);
  }
}

void Batch::set_suffix(std::size_t place, std::span<const Token> tokens, double imitation) {
  if (tokens.size() * places > is_last.size()) resize(tokens.size());
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const std::size_t at = i * places + place;
    std::ranges::copy(tokens[i].rows, &rows[at * bag]);
    std::ranges::copy(tokens[i].weights, &weights[at * bag]);
    is_last[at] = i + 1 == tokens.size() ? 1 : 0;
    next_class[at] = std::max(tokens[i].next_class, 0);
    next_weight[at] = tokens[i].next_class >= 0 ? static_cast<float>(imitation) : 0;
  }
}

CostModel::CostModel(std::uint64_t seed, int threads)
    : network_(std::make_unique<CostNetwork>(
          halograd_options{.threads = std::min(runtime::usable_threads(threads), most_threads), .seed = seed})) {}
CostModel::CostModel(CostModel&&) noexcept = default;
CostModel& CostModel::operator=(CostModel&&) noexcept = default;
CostModel::~CostModel() = default;

void CostModel::grow(std::span<const Pool> pools, std::mt19937_64& random) {
  std::vector<float> table = network_->get("table");
  std::normal_distribution<double> draw(0, first_deviation);
  for (const Vocabulary::NewRow& added : vocabulary_.grow(pools)) {
    for (int i = 0; i < network::width; ++i) {
      double value = added.random ? draw(random) : 0;
      for (const auto& [row, weight] : added.like) value += weight * table[row * network::width + i];
      table[added.row * network::width + i] = static_cast<float>(value);
    }
  }
  network_->set("table", table);

  double sum = 0;
  double count = 0;
  for (const Pool& pool : pools) {
    for (const Trial& trial : pool.trials) {
      if (pool.roofline > 0 || !trial.seconds) continue;
      sum += std::log(*trial.seconds);
      ++count;
    }
  }
  if (typical_seconds_ == 0 && count > 0) typical_seconds_ = std::exp(sum / count);
}

double CostModel::baseline(const Pool& pool) const {
  return pool.roofline > 0 ? pool.roofline : typical_seconds_ > 0 ? typical_seconds_ : 1;
}

void CostModel::run(std::span<const Pool> pools, bool before_last, const Answer& answer) {
  Batch batch;
  std::vector<std::array<std::size_t, 3>> waiting; // place, pool and trial
  int group = 0;
  const auto flush = [&] {
    std::array<float, Batch::places> costs{};
    std::array<float, Batch::places * network::classes> next{};
    network_->score(batch.prefix_rows, batch.prefix_weights, batch.rows, batch.weights, batch.is_last, costs, next);
    for (const auto& [place, pool, trial] : waiting) {
      Logits logits{};
      std::copy_n(&next[place * logits.size()], logits.size(), logits.begin());
      answer(pool, trial, costs[place], logits);
    }
    batch.clear();
    waiting.clear();
    group = 0;
  };
  for (std::size_t p = 0; p < pools.size(); ++p) {
    const std::vector<Trial>& trials = pools[p].trials;
    const auto prefix = prefix_of(vocabulary_, pools[p]);
    for (std::size_t first = 0; first < trials.size(); first += network::members) {
      batch.set_prefix(group, prefix);
      for (std::size_t t = first; t < std::min(first + network::members, trials.size()); ++t) {
        const std::vector<Token> tokens = suffix_of(vocabulary_, trials[t]);
        const std::size_t place = std::size_t{network::members} * group + t - first;
        batch.set_suffix(place, std::span(tokens).first(tokens.size() - (before_last ? 1 : 0)));
        waiting.push_back({place, p, t});
      }
      if (++group == network::groups) flush();
    }
  }
  if (group > 0) flush();
}

std::vector<std::vector<double>> CostModel::predict(std::span<const Pool> pools) {
  std::vector<std::vector<double>> seconds;
  for (const Pool& pool : pools) seconds.emplace_back(pool.trials.size());
  run(pools, false, [&](std::size_t pool, std::size_t trial, float cost, const Logits&) {
    seconds[pool][trial] = baseline(pools[pool]) * std::exp(static_cast<double>(cost));
  });
  return seconds;
}

std::vector<CostModel::Logits> CostModel::last_decision(const Pool& pool) {
  std::vector<Logits> all(pool.trials.size());
  run(std::span(&pool, 1), true, [&](std::size_t, std::size_t trial, float, const Logits& next) { all[trial] = next; });
  return all;
}

double CostModel::step(const Batch& batch, double learning_rate) {
  network_->set_learning_rate(static_cast<float>(learning_rate));
  return network_
      ->step(batch.prefix_rows, batch.prefix_weights, batch.rows, batch.weights, batch.is_last, batch.next_class,
             batch.next_weight, batch.target, batch.importance)
      .loss;
}

} // namespace halograd::cost
