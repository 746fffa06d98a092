#include "apps/command/chosen_schedules.h"
#include "apps/command/console.h"
#include "autotuner/bench.h"
#include "autotuner/description.h"
#include "autotuner/guide.h"
#include "autotuner/statistics.h"
#include "autotuner/trial_folder.h"
#include "autotuner/tuner.h"

namespace halograd::command {
namespace {

using tuning::now;

constexpr double default_seconds = 60;

/// For a machine that is not at hand: the sums of the kernels' predicted times.
tuning::TuneReport predicted_report(const Session& session, int entry, tuning::Guide& guide) {
  const std::vector<backend::Schedule> schedules = session.schedules();
  tuning::TuneReport report;
  for (const backend::Action& action : session.plan.entries[entry].actions) {
    if (action.kernel < 0) continue;
    const backend::Kernel& kernel = session.plan.kernels[action.kernel];
    report.default_step_seconds += guide.predict(kernel, default_schedule(kernel, session.target));
    report.step_seconds += guide.predict(kernel, schedules[action.kernel]);
  }
  return report;
}

std::set<std::string> decisions_of(const Session& session) {
  std::set<std::string> names;
  for (const backend::Schedule& schedule : default_schedules(session.plan, session.target)) {
    for (const cost::Field& field : tuning::to_fields(schedule)) names.insert(field.name);
  }
  return names;
}

tuning::TuneReport tune_step(Session& session, cost::Model* model, tuning::RunnerPool* runners, double deadline) {
  const Options& options = session.options;
  const std::string entry = session.pick_entry(ir::train_entry, ir::predict_entry);
  session.make_plan({entry});
  tuning::Dataset data = session.dataset(entry);
  if (runners != nullptr) runners->stop_waiting_when([deadline] { return interrupted() || now() > deadline; });
  backend::Target filed = session.target;
  filed.at_hand |= runners != nullptr; // they are that machine
  tuning::Database database(options.database, filed, tuning::Database::Mode::Write);
  const int number = session.plan.entry_number(entry);
  if (options.trials != 0 && tuning::can_measure(session.target)) tuning::ensure_machine(database, session.target);
  if (session.described && !session.target.at_hand && !database.machine())
    database.describe_machine(session.described->fields); // so that another file cannot pass for it
  if (model != nullptr && !options.model.empty() && !session.target.gpu)
    warn_of_unknown_decisions(*model, decisions_of(session));
  std::optional<tuning::Guide> guide;
  if (model != nullptr) guide.emplace(*model, session.hardware(database), options.seed);
  if (guide && options.trials == 0) {
    const int left = tuning::choose_unmeasured(session.plan, number, *guide, database,
                                               [&] { return interrupted() || now() > deadline; });
    if (left > 0) fmt::print(stderr, "warning: {}: stopped before choosing for {} kernels\n", session.path, left);
    if (!tuning::knows(*model, session.target))
      fmt::print(stderr,
                 "warning: the cost model has no records from such a GPU, so it replaces no schedule unmeasured\n");
    if (!tuning::can_measure(session.target) && runners == nullptr)
      return tuning::knows(*model, session.target) ? predicted_report(session, number, *guide)
                                                   : tuning::TuneReport{0, 0, NAN, NAN};
  }
  report_unused_choices(session, database);
  if (options.trials != 0) database.note_tuning(session.plan.name, number, tuning::kernels_of(session.plan, number));
  // For runners, the step runs here only to give its kernels' operands.
  const backend::Target here = runners != nullptr ? backend::make_target() : session.target;
  const backend::Executable defaults(session.plan, here, default_schedules(session.plan, here));
  tuning::StepTimer timer = session.timer(defaults, entry, data);
  const std::vector<backend::Schedule> incumbents = database.schedules(session.plan);
  const std::unique_ptr<tuning::Bench> bench =
      runners != nullptr ? tuning::remote_bench(defaults, number, session.target, timer, incumbents, *runners)
                         : tuning::step_bench(defaults, number, session.target, timer, incumbents);

  ProgressLine line;
  const double start = now();
  const auto show = [&](const tuning::TuneReport& report) {
    if (!line.is_due()) return;
    const double by_trials = report.share_done > 0 ? (now() - start) * (1 / report.share_done - 1) : INFINITY;
    line.show(fmt::format("{}: {:.0f} s left, {} measured, best step {} (default {})", session.plan.name,
                          std::max(std::min(deadline - now(), by_trials), 0.0), report.measured,
                          duration_text(report.step_seconds), duration_text(report.default_step_seconds)));
  };
  return tuning::tune(session.plan, number, session.target, *bench, database,
                      {.deadline = deadline,
                       .trials = options.trials,
                       .seed = options.seed,
                       .interrupted = interrupted,
                       .progress = show,
                       .guide = guide ? &*guide : nullptr});
}

void export_trials(std::vector<Session>& sessions, cost::Model* model, Result& result) {
  constexpr int default_trials = 16;
  const Options& options = sessions.front().options;
  const backend::Target& target = sessions.front().target;
  if (!target.gpu) throw Error("--export-trials is for a GPU; give --target cuda or opencl");
  const tuning::Database database(options.database, target, tuning::Database::Mode::Read);
  std::optional<tuning::Guide> guide;
  if (model != nullptr) guide.emplace(*model, sessions.front().hardware(database), options.seed);
  ProgressLine line;
  tuning::TrialExport folder(options.export_trials, target, database,
                             {.steps = sessions.size(),
                              .trials = options.trials.value_or(default_trials),
                              .seed = options.seed,
                              .guide = guide ? &*guide : nullptr,
                              .progress = [&](int candidates) {
                                if (line.is_due()) line.show(fmt::format("{} candidates compiled", candidates));
                              }});
  for (Session& session : sessions) {
    const std::string entry = session.pick_entry(ir::train_entry, ir::predict_entry);
    session.make_plan({entry});
    tuning::Dataset data = session.dataset(entry);
    folder.add_step(session.program, session.plan, entry, data.full_batches());
  }
  const tuning::ExportReport report = folder.finish();
  if (report.left_out > 0)
    line.say(fmt::format("warning: {} of the quickest kernels are left for a later export, to keep the folder small",
                         report.left_out));
  result.json = {{"candidates", report.candidates},
                 {"kernels", report.kernels},
                 {"left_out", report.left_out},
                 {"bytes", report.bytes}};
  result.line("{}: {} candidates for {} kernels, {}", options.export_trials, report.candidates, report.kernels,
              size_text(static_cast<double>(report.bytes)));
  result.line(
      "On the GPU machine, start its 'run'. Then bring it back, and give it to 'halograd tune --import-trials'.");
}

void import_trials(const Options& options, Result& result) {
  const tuning::ImportedTrials report = tuning::import_trials(options.import_trials, options.database);
  result.json = {{"measured", report.measured},
                 {"rejected", report.rejected},
                 {"default_step_us", report.default_seconds * 1e6},
                 {"step_us", report.seconds * 1e6},
                 {"kernels", report.kernels},
                 {"processor", report.processor}};
  result.line("{} schedules measured on {}, {} rejected", report.measured, report.processor, report.rejected);
  result.line("{} kernels, timed alone, add up to {}, from {} by default", report.kernels,
              duration_text(report.seconds), duration_text(report.default_seconds));
  result.line("The results are in {}", options.database);
}

} // namespace

void tune(const Options& options, Result& result) {
  if (!options.import_trials.empty()) return import_trials(options, result);
  const double deadline = now() + options.seconds.value_or(options.trials ? INFINITY : default_seconds);
  std::optional<tuning::RunnerPool> runners;
  std::optional<tuning::Hardware> machine;
  if (!options.runners.empty())
    machine = tuning::as_filed_in(options.database,
                                  runners.emplace(options.runners, options.target).hardware(options.threads));
  std::vector<Session> sessions;
  sessions.reserve(options.steps.size());
  for (const std::string& path : options.steps) sessions.emplace_back(options, path, Purpose::Either, machine);
  if (options.export_trials.empty() && !runners && (options.trials != 0 || options.guide != "model")) {
    sessions.front().check_can_measure(
        sessions.front().target.gpu
            ? "; --export-trials takes the measuring to a GPU machine"
            : "; tune there, reach it with --runner, or let the cost model choose with --trials 0");
  }
  if (const backend::Target& target = sessions.front().target; !target.gpu && options.threads > target.threads) {
    fmt::print(stderr, "warning: the machine has {0} cores, so the results are for {0} threads, and not {1}\n",
               target.threads, options.threads);
  }
  std::optional<cost::Model> model;
  if (options.guide == "model") model = load_model(options);
  if (!options.export_trials.empty()) return export_trials(sessions, model ? &*model : nullptr, result);
  const bool predicted = !runners && !tuning::can_measure(sessions.front().target);
  defer_interrupts();

  tuning::TuneReport total;
  for (std::size_t i = 0; i < sessions.size() && !interrupted(); ++i) {
    const tuning::TuneReport report = tune_step(sessions[i], model ? &*model : nullptr, runners ? &*runners : nullptr,
                                                now() + (deadline - now()) / static_cast<double>(sessions.size() - i));
    total = {total.measured + report.measured, total.rejected + report.rejected,
             total.default_step_seconds + report.default_step_seconds, total.step_seconds + report.step_seconds};
    if (std::isnan(report.step_seconds)) continue;
    result.line("{}: {}{} a step, from {} by default; {} schedules measured, {} rejected", sessions[i].plan.name,
                predicted ? "predicted " : "", duration_text(report.step_seconds),
                duration_text(report.default_step_seconds), report.measured, report.rejected);
  }
  result.line("{} are in {}", interrupted() ? "Interrupted; the results so far" : "The results", options.database);
  if (runners) result.line("Those times are sums of kernels that ran alone");
  if (machine && !machine->target.at_hand)
    result.line("To use them, give --hardware the file that 'halograd hardware' writes with the same --runner");
  result.json = {{"measured", total.measured},
                 {"rejected", total.rejected},
                 {"default_step_us", total.default_step_seconds * 1e6},
                 {"step_us", total.step_seconds * 1e6},
                 {"predicted", predicted},
                 {"interrupted", interrupted()}};
}

} // namespace halograd::command
