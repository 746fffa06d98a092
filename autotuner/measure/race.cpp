#include "autotuner/measure/race.h"

#include <numbers>
#include <numeric>

namespace halograd::tuning {
namespace {

/// Other work on the machine only ever adds time, so the slowest third of the samples is left out.
double steady_mean(std::vector<double> samples) {
  std::ranges::sort(samples);
  const auto first = samples.begin() + std::ssize(samples) / 8;
  const auto last = samples.end() - (std::ssize(samples) + 1) / 3;
  return std::accumulate(first, last, 0.0) / static_cast<double>(last - first);
}

/// Of values with their weights. 0 if there are none.
double weighted_median(std::vector<std::pair<double, double>> values) {
  std::ranges::sort(values);
  double left = 0;
  for (const auto& [value, weight] : values) left += weight / 2;
  for (const auto& [value, weight] : values) {
    if ((left -= weight) <= 0) return value;
  }
  return 0;
}

} // namespace

Race::Race(const backend::Executable& usual, const backend::Target& target, StepTimer& timer, std::uint64_t seed)
    : usual_(usual), target_(target), timer_(timer), random_(seed), is_contested_(usual.kernels().size()) {
  for (const backend::LoadedCode& code : usual.kernels()) entrants_.push_back({{code}});
}

void Race::enter(int kernel, backend::LoadedCode code) {
  if (!is_contested_[kernel]) entrants_[kernel].clear();
  is_contested_[kernel] = true;
  entrants_[kernel].push_back({std::move(code)});
}

Race::Entrant& Race::next_of(std::vector<Entrant>& entrants) {
  const double best = std::ranges::min_element(entrants, {}, &Entrant::log_seconds)->log_seconds;
  Entrant* chosen = nullptr;
  double strongest = 0;
  for (Entrant& entrant : entrants) {
    // With few samples, an entrant may be much faster than it seems, and the leader may only have been lucky.
    const auto count = static_cast<double>(entrant.samples.size());
    const double gap = std::max(entrant.log_seconds - best - 0.7 / std::max(count * count, 1.0), 0.0);
    // The first entrant is the one that the others are compared with.
    const double lead = entrant.log_seconds == best || &entrant == entrants.data() ? 3 : 1;
    const double need = count == 0 ? 100 : lead * (1 + 10 * std::exp(-gap / 0.08)) / count;
    const double claim = need * std::uniform_real_distribution(0.8, 1.0)(random_);
    if (claim > strongest) std::tie(chosen, strongest) = std::pair(&entrant, claim);
  }
  return *chosen;
}

void Race::run() {
  std::vector<Entrant*> picked;
  std::vector<backend::LoadedCode> code;
  for (std::vector<Entrant>& entrants : entrants_) code.push_back(picked.emplace_back(&next_of(entrants))->code);
  const StepTimer::Sample sample = timer_.sample({usual_.plan(), target_, std::move(code)});
  for (std::size_t kernel = 0; kernel < picked.size(); ++kernel) {
    constexpr double hides_page_faults = 1e-3;
    Entrant& entrant = *picked[kernel];
    const double seconds = sample.seconds[kernel];
    // Code is mapped into memory when it first runs.
    const bool is_sound = std::exchange(entrant.has_run, true) || sample.is_warm || seconds > hides_page_faults;
    if (is_sound && seconds > 0) entrant.samples.push_back({slowness_.size(), std::log(seconds)});
  }
  // A sample is the product of its entrant's time and the machine's slowness in that run. Each is estimated from the
  // other in turn, always from the start, since over many turns they would drift apart.
  slowness_.assign(slowness_.size() + 1, 0);
  estimate_entrants();
  for (int turn = 0; turn < 2; ++turn) {
    estimate_slowness();
    estimate_entrants();
  }
}

void Race::estimate_entrants() {
  for (std::vector<Entrant>& entrants : entrants_) {
    for (Entrant& entrant : entrants) {
      std::vector<double> steadied;
      for (const auto& [run, log_seconds] : entrant.samples) steadied.push_back(log_seconds - slowness_[run]);
      if (!steadied.empty()) entrant.log_seconds = steady_mean(std::move(steadied));
    }
  }
}

void Race::estimate_slowness() {
  std::vector<std::vector<std::pair<double, double>>> excess(slowness_.size());
  for (const std::vector<Entrant>& entrants : entrants_) {
    const double best = std::ranges::min_element(entrants, {}, &Entrant::log_seconds)->log_seconds;
    for (const Entrant& entrant : entrants) {
      // A bad schedule waits for memory, and says little about the speed of the core.
      if (entrant.samples.size() < 3 || entrant.log_seconds > best + std::numbers::ln2) continue;
      for (const auto& [run, log_seconds] : entrant.samples)
        excess[run].emplace_back(log_seconds - entrant.log_seconds, std::exp(best / 2));
    }
  }
  std::ranges::transform(excess, slowness_.begin(), weighted_median);
}

bool Race::is_complete() const {
  for (std::size_t kernel = 0; kernel < entrants_.size(); ++kernel) {
    const auto lacks_time = [](const Entrant& entrant) { return entrant.samples.empty(); };
    if (is_contested_[kernel] && std::ranges::any_of(entrants_[kernel], lacks_time)) return false;
  }
  return true;
}

std::vector<double> Race::seconds(int kernel) const {
  const double executions = executions_of(usual_.plan(), timer_.entry(), target_.threads)[kernel];
  std::vector<double> all;
  for (const Entrant& entrant : entrants_[kernel]) all.push_back(std::exp(entrant.log_seconds) / executions);
  return all;
}

} // namespace halograd::tuning
