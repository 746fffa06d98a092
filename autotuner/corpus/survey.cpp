#include "autotuner/corpus/survey.h"

#include <fmt/core.h>
#include <oneapi/tbb/parallel_for_each.h>

#include "autotuner/measure/candidates.h"
#include "autotuner/measure/race.h"
#include "costmodel/evaluation/evaluation.h"
#include "support/process.h"
#include "support/statistics.h"

namespace halograd::tuning {
namespace {

using backend::Executable;
using backend::LoadedCode;
using backend::Schedule;

struct Entrant {
  Measurement measurement;
  LoadedCode code;
};

struct GrowingPool {
  int number;
  const backend::Kernel& kernel;
  backend::ScheduleSpace space;
  std::set<std::string> proposed;   ///< schedules
  std::set<std::string> identities; ///< of their code and its threads
  std::set<std::string> digests;    ///< of their code alone, which is what differs on one thread
  std::vector<Entrant> entrants;
  std::vector<Measurement> failures;
};

StepTimer started_timer(const Executable& defaults, int threads, const RandomBatch& batch, int entry) {
  runtime::Instance start(defaults.program(), {.threads = threads});
  return {start, entry, threads, {batch}};
}

double four_digits(double seconds) { return std::stod(fmt::format("{:.3e}", seconds)); }

class Surveyor {
public:
  Surveyor(const Executable& defaults, const std::vector<int>& kernels, RunningStep& step, const SurveyOptions& options)
      : defaults_(defaults), step_(step), options_(options), random_(options.seed),
        race_(defaults, step.target, step.timer, options.seed) {
    for (const int number : kernels) {
      const backend::Kernel& kernel = defaults.plan().kernels[number];
      GrowingPool& pool = pools_.emplace_back(GrowingPool{number, kernel, {kernel, step.target}});
      const Schedule usual = pool.space.closest({});
      pool.proposed.insert(to_string(usual));
      admit(pool, {{.schedule = usual, .source = "default"}, defaults.kernels()[number]});
    }
  }

  void grow() {
    const auto drawn = [&](GrowingPool& pool, std::size_t count) { return draw(pool, count); };
    const auto searched = [&](GrowingPool& pool, std::size_t count) { return search(pool, count); };
    if (options_.for_tests) {
      fill(3 * cost::least_test_pool / 4, "random", drawn);
      for (const std::size_t eighths : {7, 8}) fill(eighths * cost::least_test_pool / 8, "search", searched);
    } else if (options_.guide != nullptr) {
      for (const std::size_t size : {8, 12}) fill(size, "model", searched);
      fill(15, "random", drawn);
    } else {
      fill(12, "random", drawn);
      fill(18, "search", searched);
    }
  }

  Survey measure(RunningStep& step) {
    const bool is_own = &step == &step_;
    std::vector<std::vector<Entrant>> fields;
    for (const GrowingPool& pool : pools_) fields.push_back(is_own ? pool.entrants : adapted(pool, step.target));
    const auto time = [&](Race& race, std::optional<double> Measurement::*timing) {
      settle(race, step.timer);
      for (std::size_t i = 0; i < pools_.size(); ++i) {
        const std::vector<double> seconds = race.seconds(pools_[i].number);
        for (std::size_t e = 0; e < seconds.size() && !options_.must_stop(); ++e)
          fields[i][e].measurement.*timing = four_digits(seconds[e]);
      }
    };
    const auto time_afresh = [&](std::optional<double> Measurement::*timing) {
      Race race(defaults_, step.target, step.timer, random_());
      for (std::size_t i = 0; i < pools_.size(); ++i) {
        for (const Entrant& entrant : fields[i]) race.enter(pools_[i].number, entrant.code);
      }
      time(race, timing);
    };
    is_own ? time(race_, &Measurement::seconds) : time_afresh(&Measurement::seconds);
    if (options_.for_tests) time_afresh(&Measurement::repeat);
    Survey found;
    for (std::size_t i = 0; i < pools_.size(); ++i) {
      std::vector<Measurement>& own = found.emplace_back();
      for (const Entrant& entrant : fields[i]) own.push_back(entrant.measurement);
      if (is_own) own.insert(own.end(), pools_[i].failures.begin(), pools_[i].failures.end());
    }
    return found;
  }

private:
  using Propose = std::function<std::vector<Schedule>(GrowingPool&, std::size_t)>;

  void admit(GrowingPool& pool, Entrant entrant) {
    if (!pool.identities.insert(identity_of(entrant.code.code)).second) return;
    pool.digests.insert(entrant.code.code.digest);
    race_.enter(pool.number, entrant.code);
    pool.entrants.push_back(std::move(entrant));
  }

  /// A test has schedules from those near the default to those that ignore it. For learning, the near ones tell more.
  std::vector<Schedule> draw(GrowingPool& pool, std::size_t count) {
    constexpr std::array boldness = {0.15, 0.3, 0.5, 1.0};
    const Schedule usual = pool.entrants.front().measurement.schedule;
    const double far = (options_.for_tests ? 10 : 2.5) * estimate_of(pool.space, usual);
    std::vector<Schedule> drawn;
    for (int attempt = 0; attempt < 200 && drawn.size() < count; ++attempt) {
      Schedule schedule = !options_.for_tests && chance(0.5, random_)
                              ? mutate(pool.space, usual, random_)
                              : pool.space.random(random_, boldness[random_() % boldness.size()]);
      if (estimate_of(pool.space, schedule) > far) continue;
      if (pool.proposed.insert(to_string(schedule)).second) drawn.push_back(std::move(schedule));
    }
    return drawn;
  }

  std::vector<Schedule> search(GrowingPool& pool, std::size_t count) {
    Evolution evolution(pool.kernel, step_.target, random_());
    for (const std::string& known : pool.proposed) evolution.claim(backend::parse_schedule(known));
    const std::vector<double> seconds = race_.seconds(pool.number);
    for (std::size_t i = 0; i < seconds.size(); ++i) {
      if (std::isfinite(seconds[i])) evolution.add({pool.entrants[i].measurement.schedule, seconds[i]});
    }
    const Schedule best = pool.entrants[std::ranges::min_element(seconds) - seconds.begin()].measurement.schedule;
    std::vector<Schedule> found = options_.guide != nullptr
                                      ? options_.guide->propose(pool.kernel, evolution, best, count)
                                      : evolution.propose(count, best);
    for (const Schedule& schedule : found) pool.proposed.insert(to_string(schedule));
    return found;
  }

  /// Until each pool has `size` schedules or no new ones come. Then all have a first time.
  void fill(std::size_t size, const char* source, const Propose& propose) {
    // Some schedules give the same code as others, which matters only if a pool must be full.
    for (int round = 0; round < (options_.for_tests ? 12 : 1) && !options_.must_stop(); ++round) {
      std::vector<std::pair<GrowingPool*, Entrant>> fresh;
      for (GrowingPool& pool : pools_) {
        if (pool.digests.size() >= size) continue;
        for (Schedule& schedule : propose(pool, size - pool.digests.size()))
          fresh.push_back({&pool, {{.schedule = std::move(schedule), .source = source}}});
      }
      build(fresh);
    }
    while (!race_.is_complete() && !options_.must_stop()) race_.run();
  }

  void build(std::vector<std::pair<GrowingPool*, Entrant>>& fresh) {
    tbb::parallel_for_each(fresh, [&](auto& one) {
      auto& [pool, entrant] = one;
      try {
        if (!options_.must_stop())
          entrant.code.code = compile_kernel(pool->kernel, entrant.measurement.schedule, step_.target, folder_.path());
      } catch (const InternalError& error) {
        entrant.measurement.failure = fmt::format("did not compile: {}", error.what());
      }
    });
    std::vector<backend::Code> compiled;
    for (const auto& [pool, entrant] : fresh) {
      if (!entrant.measurement.failure.empty()) pool->failures.push_back(entrant.measurement);
      if (!entrant.code.code.object.empty()) compiled.push_back(entrant.code.code);
    }
    const std::vector<LoadedCode> loaded = backend::load(compiled, step_.target);
    auto next = loaded.begin();
    for (const auto& [pool, entrant] : fresh) {
      if (!entrant.code.code.object.empty()) admit(*pool, {entrant.measurement, *next++});
    }
  }

  /// The pool for fewer threads, which has another default.
  std::vector<Entrant> adapted(const GrowingPool& pool, const backend::Target& target) const {
    const Schedule usual = default_schedule(pool.kernel, target);
    const backend::Code code = compile_kernel(pool.kernel, usual, target, folder_.path());
    std::vector<Entrant> entrants = {{{.schedule = usual, .source = "default"}, backend::load({code}, target).front()}};
    const auto identity = [&](const backend::Code& one) { return target.threads > 1 ? identity_of(one) : one.digest; };
    std::set<std::string> seen = {identity(code)};
    for (Entrant entrant : pool.entrants) {
      if (!seen.insert(identity(entrant.code.code)).second) continue;
      for (backend::Decision& decision : entrant.measurement.schedule) {
        if (decision.name == "parallel" && target.threads == 1) decision.value = 0;
      }
      if (entrant.measurement.source == "default") entrant.measurement.source = "random";
      entrants.push_back(std::move(entrant));
    }
    return entrants;
  }

  /// A quick step can afford more runs for each schedule.
  void settle(Race& race, const StepTimer& timer) const {
    double most = 0;
    double all = 0;
    for (const GrowingPool& pool : pools_) {
      most = std::max(most, static_cast<double>(pool.entrants.size()));
      all += static_cast<double>(pool.entrants.size());
    }
    while (!race.is_complete() && !options_.must_stop()) race.run();
    const double affordable = 0.012 * all / (2 * timer.step_seconds() + 3e-3);
    const double runs = std::clamp(affordable, std::min(3.5 * most, 160.0), std::min(10 * most, 500.0));
    for (int run = 0; run < runs && !options_.must_stop(); ++run) race.run();
  }

  const Executable& defaults_;
  RunningStep& step_;
  const SurveyOptions& options_;
  std::mt19937_64 random_;
  TemporaryFolder folder_;
  Race race_;
  std::vector<GrowingPool> pools_;
};

} // namespace

RunningStep::RunningStep(const Executable& defaults, backend::Target own_target, const RandomBatch& batch, int entry)
    : target(std::move(own_target)), timer(started_timer(defaults, target.threads, batch, entry)) {}

std::vector<Survey> survey(const Executable& defaults, const std::vector<int>& kernels, std::span<RunningStep> steps,
                           const SurveyOptions& options) {
  Surveyor surveyor(defaults, kernels, steps.front(), options);
  surveyor.grow();
  std::vector<Survey> surveys;
  for (RunningStep& step : steps) surveys.push_back(surveyor.measure(step));
  if (options.must_stop()) surveys.clear();
  return surveys;
}

} // namespace halograd::tuning
