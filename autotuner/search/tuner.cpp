#include "autotuner/search/tuner.h"

#include <mutex>
#include <utility>

#include <fmt/core.h>

#include "autotuner/measure/bench.h"
#include "support/process.h"
#include "support/statistics.h"

namespace halograd::tuning {
namespace {

using backend::Code;
using backend::Kernel;
using backend::Schedule;

/// Alone, a kernel has warm caches and no neighbours, so one that is slightly slower there may still win.
constexpr double contender_margin = 1.08;

struct Search {
  int number;
  const Kernel& kernel;
  Evolution evolution;
  Schedule incumbent;
  double weight = 0; ///< seconds in one step
  double spent = 0;
  bool exhausted = false;
  std::optional<protocol::Case> test;
  std::map<std::string, double> seconds; ///< alone, by schedule
  std::set<std::string> digests;
  std::set<std::string> judged;
};

class Tuner {
public:
  Tuner(const backend::Plan& plan, int entry, const backend::Target& target, Bench& bench, Database& database,
        const TuneOptions& options)
      : target_(target), bench_(bench), database_(database), options_(options) {
    const std::vector<Schedule> schedules = database.schedules(plan);
    std::set<int> used;
    for (const backend::Action& action : plan.entries[entry].actions) {
      const int number = action.kernel;
      if (number < 0 || !used.insert(number).second || (!options.only.empty() && !options.only.contains(number)))
        continue;
      const Kernel& kernel = plan.kernels[number];
      searches_.push_back({number, kernel, {kernel, target, options.seed + number}, schedules[number]});
      for (const Measurement& earlier : database.measurements(kernel)) remember(searches_.back(), earlier);
    }
  }

  TuneReport run() {
    const double start = now();
    compare_with_defaults(0.05);
    const std::vector<double> weights = bench_.weights();
    for (Search& search : searches_) search.weight = weights[search.number];
    // A long search can afford to measure its result well.
    const double last_comparison =
        std::isinf(options_.deadline) ? 0.25 : std::clamp((options_.deadline - start) / 50, 0.25, 5.0);
    closing_seconds_ = now() - start + last_comparison + 0.05 + bench_.joint_challenge_seconds();
    last_joint_challenge_ = now();
    // Imported and collected timings may have used up a kernel's trials without a choice.
    for (Search& search : searches_) {
      if (options_.trials != 0 && trials_left(search) <= 0 && !database_.choice(search.kernel))
        judge_contenders(search, std::max(0.5, 20 * report_.step_seconds));
    }
    for (Search* search = next(); search != nullptr && !must_stop(); search = next()) {
      const double began = now();
      if (!search->test) prepare(*search);
      explore(*search);
      judge_contenders(*search, now() - began);
      search->spent += now() - began;
      // Judging takes at most a sixth of the time.
      if (now() - last_joint_challenge_ > 5 * bench_.joint_challenge_seconds()) judge_waiting();
      report_progress();
    }
    if (!options_.interrupted()) judge_waiting();
    compare_with_defaults(options_.interrupted() ? 0.25 : last_comparison);
    return report_;
  }

private:
  static void remember(Search& search, const Measurement& measurement) {
    search.evolution.add(measurement);
    if (measurement.seconds) search.seconds[to_string(measurement.schedule)] = *measurement.seconds;
  }

  bool must_stop() const { return options_.interrupted() || now() + closing_seconds_ > options_.deadline; }

  int trials_left(const Search& search) const {
    return options_.trials ? *options_.trials - search.evolution.size() : INT32_MAX;
  }

  void compare_with_defaults(double seconds) {
    const Bench::Times times = bench_.times(seconds);
    report_.default_step_seconds = times.default_seconds;
    report_.step_seconds = times.seconds;
  }

  Search* next() {
    Search* chosen = nullptr;
    const auto claim = [](const Search& s) { return s.weight / (s.spent + 0.3); };
    for (Search& search : searches_) {
      if (!search.exhausted && trials_left(search) > 0 && (chosen == nullptr || claim(search) > claim(*chosen)))
        chosen = &search;
    }
    return chosen;
  }

  void report_progress() {
    double left = 0;
    for (const Search& search : searches_) left += search.exhausted ? 0 : std::max(trials_left(search), 0);
    report_.fraction_done = options_.trials ? report_.measured / std::max(report_.measured + left, 1.0) : 0;
    options_.progress(report_);
  }

  /// Times the default schedule, which is the reference.
  void prepare(Search& search) {
    search.test = bench_.case_of(search.number);
    const Schedule schedule = default_schedule(search.kernel, target_);
    search.digests.insert(identity_of(bench_.default_code(search.number)));
    if (!search.seconds.contains(to_string(schedule)))
      measure(search,
              {{.measurement = {.schedule = schedule, .source = "default"}, .program = search.test->reference}});
  }

  void measure(Search& search, const std::vector<Candidate>& candidates) {
    std::mutex mutex;
    bench_.runners().for_each(candidates.size(), [&](std::size_t i, Runner& runner) {
      std::unique_lock lock(mutex);
      Measurement measurement = candidates[i].measurement;
      if (must_stop() && measurement.source != "default") return;
      const std::optional<double> fastest = search.evolution.fastest();
      lock.unlock();
      const protocol::Reply reply = runner.measure(search.test.value(), candidates[i].program,
                                                   {.fastest = fastest,
                                                    .expected = std::max(fastest.value_or(0), search.weight),
                                                    .shortest_timeout = options_.shortest_timeout});
      lock.lock();
      measurement.failure = reply.failure;
      if (reply.failure.empty()) measurement.seconds = reply.seconds;
      record(search, measurement);
    });
  }

  void record(Search& search, const Measurement& measurement) {
    database_.record(search.kernel, measurement);
    remember(search, measurement);
    ++report_.measured;
    report_.rejected += measurement.seconds ? 0 : 1;
    if (measurement.seconds || measurement.schedule != search.incumbent) return;
    search.incumbent = default_schedule(search.kernel, target_); // the incumbent was a prediction, and has failed
    bench_.take_default(search.number);
  }

  void explore(Search& search) {
    // A guide learns from each round, so the first few measurements come in smaller ones.
    const bool is_early = options_.guide != nullptr && std::cmp_less(search.evolution.size(), round_size);
    const std::size_t usual = std::max(is_early ? round_size / 2 : round_size, 2 * bench_.runners().size());
    const std::size_t wanted = std::min<std::size_t>(usual, std::max(trials_left(search), 0));
    std::vector<Candidate> candidates =
        propose_round(search.kernel, search.evolution, search.incumbent, options_.guide, wanted);
    search.exhausted = candidates.size() < wanted;
    const std::filesystem::path library = folder_.path() / fmt::format("round{}.so", rounds_++);
    const auto compile = [&](const Candidate& candidate) {
      return must_stop() ? Code()
                         : options_.compile(search.kernel, candidate.measurement.schedule, target_, folder_.path());
    };
    build_candidates(candidates, compile, target_, library);
    std::vector<Candidate> fresh;
    for (const Candidate& candidate : candidates) {
      if (!candidate.measurement.failure.empty()) record(search, candidate.measurement);
      if (!candidate.code.object.empty() && search.digests.insert(identity_of(candidate.code)).second)
        fresh.push_back(candidate);
    }
    measure(search, fresh);
    std::filesystem::remove(library);
  }

  /// Lets the bench judge the fastest candidates, for about as long as finding them took.
  void judge_contenders(Search& search, double budget) {
    const double end = now() + budget;
    search.judged.insert(to_string(search.incumbent));
    const auto counted = [](const Measurement& m) {
      return with_dispatch_latency(m.schedule, m.seconds.value_or(INFINITY));
    };
    std::vector<Measurement> ranking = search.evolution.ranking();
    std::ranges::stable_sort(ranking, {}, counted);
    for (const Measurement& contender : ranking) {
      const auto incumbent = search.seconds.find(to_string(search.incumbent));
      const double bar =
          incumbent != search.seconds.end() ? with_dispatch_latency(search.incumbent, incumbent->second) : INFINITY;

      // When a step takes long, only a clear gain is worth a comparison.
      const bool waits = bench_.joint_challenge_seconds() > 0;
      const bool is_cheap = waits || 8 * report_.step_seconds < budget;
      if (counted(contender) > bar * (is_cheap ? contender_margin : 0.98) || (!waits && (now() > end || must_stop())))
        break;
      if (search.judged.contains(to_string(contender.schedule))) continue;
      waiting_[&search] = contender;
      if (waits) break;
      judge_waiting();
    }
    const auto kept = search.seconds.find(to_string(search.incumbent));
    if (kept != search.seconds.end() && !database_.choice(search.kernel))
      database_.choose(search.kernel, search.incumbent, kept->second);
  }

  void judge_waiting() {
    if (waiting_.empty()) return;
    std::vector<Bench::Challenger> challengers;
    for (const auto& [search, contender] : waiting_) {
      search->judged.insert(to_string(contender.schedule));
      challengers.push_back({search->number, contender.schedule,
                             options_.compile(search->kernel, contender.schedule, target_, folder_.path())});
    }
    const std::vector<std::optional<Bench::Win>> wins = bench_.challenge(challengers);
    auto next = wins.begin();
    for (const auto& [search, contender] : std::exchange(waiting_, {})) {
      const std::optional<Bench::Win>& win = *next++;
      if (!win) continue;
      database_.choose(search->kernel, contender.schedule, contender.seconds.value_or(INFINITY));
      search->incumbent = contender.schedule;
      search->weight *= win->kernel_ratio;
      report_.step_seconds *= win->step_ratio;
    }
    last_joint_challenge_ = now();
  }

  const backend::Target& target_;
  Bench& bench_;
  Database& database_;
  const TuneOptions& options_;
  TemporaryFolder folder_;
  std::vector<Search> searches_;
  std::map<Search*, Measurement> waiting_; ///< the contenders that the bench is yet to judge
  double last_joint_challenge_ = 0;
  TuneReport report_;
  double closing_seconds_ = 0;
  int rounds_ = 0;
};

} // namespace

TuneReport tune(const backend::Plan& plan, int entry, const backend::Target& target, Bench& bench, Database& database,
                const TuneOptions& options) {
  return Tuner(plan, entry, target, bench, database, options).run();
}

TuneReport tune(const backend::Executable& defaults, int entry, const backend::Target& target, StepTimer& timer,
                Database& database, const TuneOptions& options) {
  const backend::Plan& plan = defaults.plan();
  return tune(plan, entry, target, *step_bench(defaults, entry, target, timer, database.schedules(plan)), database,
              options);
}

} // namespace halograd::tuning
