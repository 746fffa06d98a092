#include "costmodel/network/cost_model.h"

#include <algorithm>
#include <cmath>

#include "backends/runtime/host/team.h"
#include "cost_network.h"
#include "halograd/error.h"

namespace halograd::cost {
namespace {

constexpr int most_threads = 8; // a call is too small for more threads
constexpr double first_deviation = 0.2;

} // namespace

CostModel::CostModel(std::uint64_t seed, int threads)
    : network_(std::make_unique<CostNetwork>(
          halograd_options{.threads = std::min(runtime::usable_threads(threads), most_threads), .seed = seed})) {}
CostModel::CostModel(CostModel&&) noexcept = default;
CostModel& CostModel::operator=(CostModel&&) noexcept = default;
CostModel::~CostModel() = default;

void CostModel::grow(std::span<const Pool> pools, std::mt19937_64& random) {
  cached_.reset();
  std::vector<float> table = network_->get("table");
  const std::size_t width = table.size() / network::table_rows;
  std::normal_distribution<double> draw(0, first_deviation);
  for (const Vocabulary::NewRow& added : vocabulary_.grow(pools)) {
    for (std::size_t i = 0; i < width; ++i) {
      double value = added.random ? draw(random) : 0;
      for (const auto& [row, weight] : added.like) value += weight * table[row * width + i];
      table[added.row * width + i] = static_cast<float>(value);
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

void CostModel::read(const Context& context) {
  if (cached_ == context) return;
  Prefixes prefix(1);
  prefix.set(0, prefix_of(vocabulary_, context));
  network_->read(prefix.rows, prefix.weights, prefix.mask);
  cached_ = context;
}

std::vector<Forecast> CostModel::forecast(const Pool& pool) {
  read(pool);
  std::vector<Forecast> all;
  Suffixes suffixes{network::readers};
  for (std::size_t first = 0; first < pool.trials.size(); first += network::readers) {
    const std::size_t count = std::min<std::size_t>(network::readers, pool.trials.size() - first);
    suffixes.clear();
    for (std::size_t i = 0; i < count; ++i) suffixes.set(i, suffix_of(vocabulary_, pool.trials[first + i]));
    std::array<float, network::readers> costs{};
    std::array<float, network::readers> spreads{};
    network_->score(suffixes.rows, suffixes.weights, suffixes.is_last, costs, spreads);
    for (std::size_t i = 0; i < count; ++i) all.push_back({baseline(pool) * std::exp(double{costs[i]}), spreads[i]});
  }
  return all;
}

std::vector<double> CostModel::predict(const Pool& pool) {
  std::vector<double> seconds;
  for (const Forecast& one : forecast(pool)) seconds.push_back(one.seconds);
  return seconds;
}

std::vector<std::vector<double>> CostModel::predict(std::span<const Pool> pools) {
  std::vector<std::vector<double>> seconds;
  for (const Pool& pool : pools) seconds.push_back(predict(pool));
  return seconds;
}

std::vector<CostModel::Logits> CostModel::last_decision(const Pool& pool) {
  if (pool.trials.size() > network::readers) throw InternalError("more schedules than the cache holds");
  read(pool);
  Suffixes newest{network::readers};
  newest.resize(1);
  std::array<std::int32_t, 1> position{};
  for (std::size_t i = 0; i < pool.trials.size(); ++i) {
    const std::vector<Token> tokens = suffix_of(vocabulary_, pool.trials[i]);
    if (tokens.size() < 2) continue;
    position[0] = static_cast<std::int32_t>(tokens.size() - 2);
    newest.set(i, std::span(tokens).subspan(position[0], 1));
  }
  std::vector<Logits> all(network::readers);
  std::vector<float> next(all.size() * network::classes);
  network_->write(newest.rows, newest.weights, position, next);
  for (std::size_t i = 0; i < all.size(); ++i)
    std::copy_n(&next[i * network::classes], network::classes, all[i].begin());
  all.resize(pool.trials.size());
  return all;
}

double CostModel::step(const Batch& batch, double learning_rate) {
  cached_.reset();
  network_->set_learning_rate(static_cast<float>(learning_rate));
  const auto& [prefixes, suffixes, target, importance, reference] = batch;
  return network_
      ->step(prefixes.rows, prefixes.weights, prefixes.mask, suffixes.rows, suffixes.weights, suffixes.is_last,
             suffixes.next_class, suffixes.next_weight, target, importance, reference)
      .loss;
}

} // namespace halograd::cost
