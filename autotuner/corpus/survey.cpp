#include <fmt/core.h>

#include "autotuner/corpus/collector.h"
#include "autotuner/measure/candidates.h"
#include "autotuner/search/evolution.h"
#include "support/process.h"

namespace halograd::tuning {
namespace {

using backend::Schedule;
using backend::Target;

constexpr double timing_seconds = 1.5e-3;
/// A schedule this many times slower than the best is timed only once.
constexpr double hopeless_ratio = 2.5;

/// The schedules that are measured with one number of threads.
struct GrowingPool {
  const Target& target;
  backend::ScheduleSpace space;
  Evolution evolution;
  std::set<std::string> identities;
  std::vector<Candidate> measured;

  double fastest() const { return evolution.fastest().value_or(1); }
};

class Surveyor {
public:
  Surveyor(const backend::Kernel& kernel, const std::vector<Target>& targets, protocol::Case test, Runner& runner,
           const SurveyOptions& options)
      : kernel_(kernel), test_(std::move(test)), runner_(runner), options_(options), random_(options.seed) {
    for (const Target& target : targets) pools_.push_back({target, {kernel, target}, {kernel, target, random_()}});
  }

  std::optional<std::vector<std::vector<Measurement>>> run() {
    for (GrowingPool& growing : pools_) try_out(growing, {growing.space.closest({})}, "default");
    fill(options_.random_schedules, "random",
         [&](GrowingPool& growing, std::size_t count) { return draw(growing, count); });
    fill(options_.schedules, "search", [&](GrowingPool& growing, std::size_t count) {
      const std::vector<Measurement>& ranking = growing.evolution.ranking();
      return growing.evolution.propose(std::min<std::size_t>(count, 6),
                                       ranking.empty() ? growing.space.closest({}) : ranking.front().schedule);
    });
    std::vector<std::vector<Measurement>> pools;
    for (GrowingPool& growing : pools_) pools.push_back(settle(growing));
    return options_.must_stop() ? std::nullopt : std::optional(pools);
  }

private:
  /// Random schedules, from those near the default to those that ignore it.
  std::vector<Schedule> draw(GrowingPool& growing, std::size_t count) {
    std::vector<Schedule> drawn;
    for (int attempt = 0; attempt < 100 && drawn.size() < count; ++attempt) {
      constexpr std::array boldness = {0.15, 0.3, 0.5, 1.0};
      const double chosen = boldness[random_() % boldness.size()];
      Schedule schedule = growing.space.random(random_, chosen);
      if (growing.evolution.claim(schedule)) drawn.push_back(std::move(schedule));
    }
    return drawn;
  }

  /// The pools take turns to propose, until each has `size` schedules or no new ones come.
  void fill(std::size_t size, const char* source,
            const std::function<std::vector<Schedule>(GrowingPool&, std::size_t)>& propose) {
    for (bool grew = true; grew && !options_.must_stop();) {
      grew = false;
      for (GrowingPool& growing : pools_) {
        const std::size_t before = growing.measured.size();
        if (before >= size) continue;
        const std::vector<Schedule> schedules =
            propose(growing, std::clamp<std::size_t>(2 * (size - before) / 3, 2, 24));
        for (GrowingPool& each : pools_) {
          std::vector<Schedule> own;
          for (const Schedule& schedule : schedules) {
            own.push_back(each.space.closest(schedule));
            if (&each != &growing && !each.evolution.claim(own.back())) own.pop_back();
          }
          try_out(each, own, source);
        }
        grew = grew || growing.measured.size() > before;
      }
    }
  }

  protocol::Reply time(const GrowingPool& growing, const Candidate& candidate) {
    test_.threads = growing.target.threads;
    return runner_.measure(test_, candidate.program, {growing.fastest(), growing.fastest(), timing_seconds});
  }

  void try_out(GrowingPool& growing, const std::vector<Schedule>& schedules, const char* source) {
    std::vector<Candidate> candidates;
    for (const Schedule& schedule : schedules) candidates.push_back({{.schedule = schedule, .source = source}});
    const auto compile = [&](const Candidate& candidate) {
      if (options_.must_stop()) return backend::Code();
      return compile_kernel(kernel_, candidate.measurement.schedule, growing.target, folder_.path());
    };
    build_candidates(candidates, compile, growing.target, folder_.path() / fmt::format("round{}.so", rounds_++));
    for (Candidate& candidate : candidates) {
      if (options_.must_stop()) return;
      Measurement& measurement = candidate.measurement;
      if (measurement.failure.empty()) {
        if (!growing.identities.insert(identity_of(candidate.code)).second) continue;
        const protocol::Reply reply = time(growing, candidate);
        measurement.failure = reply.failure;
        if (reply.failure.empty()) measurement.seconds = reply.seconds;
      }
      growing.evolution.add(measurement);
      growing.measured.push_back(std::move(candidate));
    }
  }

  /// The least time of each schedule in two passes. Passes are short and shuffled, so that a machine whose speed
  /// drifts treats all schedules alike.
  std::vector<double> least_times(const GrowingPool& growing, const std::vector<std::size_t>& wanted) {
    std::vector<double> least(growing.measured.size(), INFINITY);
    std::vector<std::size_t> order = wanted;
    for (int pass = 0; pass < 2; ++pass) {
      std::ranges::shuffle(order, random_);
      for (const std::size_t i : order) {
        const bool slow = growing.measured[i].measurement.seconds > hopeless_ratio * growing.fastest();
        if (options_.must_stop() || (slow && pass > 0)) continue;
        const protocol::Reply reply = time(growing, growing.measured[i]);
        if (reply.failure.empty()) least[i] = std::min(least[i], reply.seconds);
      }
    }
    return least;
  }

  std::vector<Measurement> settle(const GrowingPool& growing) {
    std::vector<Measurement> pool;
    std::vector<std::size_t> ran;
    std::vector<std::size_t> hopeful;
    for (const Candidate& candidate : growing.measured) {
      const std::optional<double> seconds = candidate.measurement.seconds;
      if (seconds) ran.push_back(pool.size());
      if (seconds && *seconds <= hopeless_ratio * growing.fastest()) hopeful.push_back(pool.size());
      pool.push_back(candidate.measurement);
    }
    const auto rounded = [](double seconds) { return std::stod(fmt::format("{:.3e}", seconds)); };
    const std::vector<double> first = least_times(growing, hopeful);
    const std::vector<double> second = least_times(growing, options_.repeat ? ran : std::vector<std::size_t>());
    for (const std::size_t i : ran) {
      pool[i].seconds = rounded(std::isfinite(first[i]) ? first[i] : pool[i].seconds.value_or(0));
      if (std::isfinite(second[i])) pool[i].repeat = rounded(second[i]);
    }
    return pool;
  }

  const backend::Kernel& kernel_;
  protocol::Case test_;
  Runner& runner_;
  const SurveyOptions& options_;
  std::mt19937_64 random_;
  TemporaryFolder folder_;
  std::vector<GrowingPool> pools_;
  int rounds_ = 0;
};

} // namespace

std::optional<std::vector<std::vector<Measurement>>> survey(const backend::Kernel& kernel,
                                                            const std::vector<Target>& targets,
                                                            const protocol::Case& test, Runner& runner,
                                                            const SurveyOptions& options) {
  return Surveyor(kernel, targets, test, runner, options).run();
}

} // namespace halograd::tuning
