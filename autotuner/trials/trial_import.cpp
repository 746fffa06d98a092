#include "autotuner/measure/candidates.h"
#include "autotuner/store/database.h"
#include "autotuner/store/description.h"
#include "autotuner/store/exchange.h"
#include "autotuner/trials/trial_folder.h"
#include "support/digest.h"
#include "support/text_file.h"

namespace halograd::tuning {
namespace {

struct Outcome {
  double default_seconds;
  double seconds;
};

/// Chooses among one run's timings of a kernel, which include the default's and the incumbent's.
std::optional<Outcome> choose(const cost::Pool& pool, const backend::Kernel& kernel, const backend::Target& target,
                              Database& database) {
  const backend::ScheduleSpace space(kernel, target);
  const backend::Schedule usual = space.closest({});
  const std::optional<Measurement> incumbent = database.choice(kernel);
  std::vector<Measurement> timed;
  for (const cost::Trial& trial : pool.trials) {
    const std::optional<backend::Schedule> schedule = space.restore(to_schedule(trial.schedule));
    if (schedule && trial.seconds) timed.push_back({*schedule, trial.seconds, "", trial.source});
  }
  // The folder may have been made before the GPU was known, and so with another default.
  const auto reference = std::ranges::find(timed, "default", &Measurement::source);
  if (reference == timed.end()) return std::nullopt;
  auto kept = std::ranges::find(timed, incumbent ? incumbent->schedule : usual, &Measurement::schedule);
  if (kept == timed.end() && !incumbent) kept = reference;
  const Measurement bar = kept != timed.end() ? *kept : incumbent.value_or(*reference);
  const Measurement& fastest = *std::ranges::min_element(timed, {}, &Measurement::seconds);
  const bool wins = is_clearly_faster(fastest.schedule, *fastest.seconds, bar.schedule, bar.seconds.value_or(0));
  const Measurement& chosen = wins ? fastest : bar;
  database.choose(kernel, chosen.schedule, chosen.seconds.value_or(0));
  return Outcome{reference->seconds.value_or(0), chosen.seconds.value_or(0)};
}

} // namespace

ImportedTrials import_trials(const std::filesystem::path& folder, const std::filesystem::path& database) {
  std::map<std::string, int> uses;
  const std::vector<folder::Step> steps = folder::read_manifest(folder).steps;
  for (const folder::Step& step : steps) {
    for (const folder::Kernel& kernel : step.kernels) uses[kernel.digest] += kernel.uses;
  }
  const std::filesystem::path results = folder / folder::results_file;
  if (folder::finished_results(folder, read_text).empty())
    throw Error(fmt::format("{}: it holds no results; start its 'run' on the GPU machine first", folder.string()));
  const std::vector<cost::Pool> pools = cost::read_pools({results}, cost::Timings::Required);
  if (std::ranges::any_of(pools, [](const cost::Pool& pool) { return pool.origin.empty(); }))
    throw Error(fmt::format("{}: it holds records that are not halograd's own", results.string()));
  ImportedTrials report{.measured = static_cast<int>(import_records(database, {results}).added)};
  for (const cost::Pool& pool : pools) {
    const Origin origin = Origin::from(pool.origin);
    report.rejected +=
        static_cast<int>(std::ranges::count_if(pool.trials, [](const cost::Trial& trial) { return !trial.seconds; }));
    if (origin.lowering != backend::lowering_version) continue;
    const backend::Target target =
        as_filed_in(database,
                    {filed_target(origin.target, origin.threads, origin.processor, pool.hardware), pool.hardware})
            .target;
    report.processor = target.processor;
    Database own(database, target, Database::Mode::Write);
    const std::optional<Outcome> outcome = choose(pool, backend::parse_kernel(origin.kernel), target, own);
    if (!outcome) continue;
    for (const folder::Step& step : steps) {
      std::set<std::string> kernels;
      for (const folder::Kernel& kernel : step.kernels) kernels.insert(kernel.digest);
      if (kernels.contains(digest(origin.kernel))) own.note_tuning(step.name, step.entry, kernels);
    }
    ++report.kernels;
    report.default_seconds += uses[digest(origin.kernel)] * outcome->default_seconds;
    report.seconds += uses[digest(origin.kernel)] * outcome->seconds;
  }
  return report;
}

} // namespace halograd::tuning
