#include <numeric>

#include "apps/command/commands.h"
#include "autotuner/measure/bench.h"
#include "autotuner/search/unmeasured.h"
#include "autotuner/store/description.h"
#include "autotuner/trials/trial_folder.h"
#include "support/statistics.h"

namespace halograd::command {
namespace {

struct TuneOptions : SessionOptions {
  std::optional<double> seconds;
  std::optional<int> trials;
  std::vector<int> kernels;
  std::string guide = "model";
  std::string cost_model;
  std::string export_trials;
  std::string append;
  double max_size = static_cast<double>(tuning::ExportOptions().most_bytes);
  std::string import_trials;
};

constexpr double default_seconds = 60;
constexpr double plan_share = 0.35; ///< of the time, at most

std::set<std::string> decisions_of(const Session& session) {
  std::set<std::string> names;
  for (const backend::Schedule& schedule : default_schedules(session.plan, session.machine.target)) {
    for (const cost::Field& field : tuning::to_fields(schedule)) names.insert(field.name);
  }
  return names;
}

/// The kernels that --kernel names.
std::set<int> chosen_kernels(const TuneOptions& options, const Session& session, int entry) {
  const std::vector<backend::Action>& actions = session.plan.entries[entry].actions;
  for (const int number : options.kernels) {
    if (std::ranges::count(actions, number, &backend::Action::kernel) == 0)
      throw Error(fmt::format("{}: entry point {} has no kernel {}", session.path,
                              session.plan.entries[entry].entry.name, number));
  }
  return {options.kernels.begin(), options.kernels.end()};
}

tuning::PlanSearchOptions plan_options(const TuneOptions& options, const Session& session, tuning::Guide* guide,
                                       double deadline) {
  tuning::PlanSearchOptions search{.deadline = now() + plan_share * (deadline - now()),
                                   .trials = options.trials,
                                   .interrupted = interrupted,
                                   .guide = guide};
  if (session.memory_limit()) search.price_of_memory = 0;
  return search;
}

tuning::MakePlan planner(const Session& session, const std::string& entry) {
  return [&session, entry](const backend::PlanChooser& choose) { return session.plan_with({entry}, choose); };
}

/// Lets the cost model choose, and compiles and runs nothing. The times are sums of what it predicts for the kernels.
tuning::TuneReport predict_step(const TuneOptions& options, Session& session, const std::string& entry,
                                cost::CostModel& cost_model, tuning::Database& database, double deadline) {
  const backend::Target& target = session.machine.target;
  const int number = session.plan.entry_number(entry);
  tuning::Guide guide(cost_model, session.machine.hardware(database), options.seed);
  std::optional<int> changed = 0;
  if (!target.gpu && options.kernels.empty()) {
    changed = choose_plan_unmeasured(session.plan, planner(session, entry), number, guide, database,
                                     plan_options(options, session, &guide, deadline));
  }
  if (!changed) warn("{}: the plan stays as it is, since some of its kernels have measured schedules", session.path);
  const int left = choose_unmeasured(session.plan, number, guide, database, chosen_kernels(options, session, number),
                                     [&] { return interrupted() || now() > deadline; });
  if (left > 0) warn("{}: stopped before choosing for {} kernels", session.path, left);
  if (!tuning::knows(cost_model, target)) {
    warn("the cost model has no records from such a GPU, so it replaces no schedule unmeasured");
    return {0, 0, NAN, NAN};
  }
  const auto total = [&](const std::vector<backend::Schedule>& schedules) {
    const std::vector<double> seconds = predicted_seconds(session.plan, number, schedules, guide);
    return std::accumulate(seconds.begin(), seconds.end(), 0.0);
  };
  const double usual = total(default_schedules(session.plan, target));
  return {.default_step_seconds = usual / predicted_plan_ratio(session.plan, number, guide),
          .step_seconds = total(session.choose_schedules().schedules),
          .plans_kept = changed.value_or(0),
          .plan_step_seconds = usual};
}

/// Searches the plan's decisions, and leaves the session with the best plan.
tuning::PlanSearchReport tune_plan(tuning::PlanSearchOptions search, Session& session, const std::string& entry,
                                   tuning::StepTimer& timer, tuning::Database& database) {
  ProgressLine line;
  search.progress = [&](int tried, int kept) {
    line.show("{}: {} changes of the plan tried, {} kept", session.plan.name, tried, kept);
  };
  return search_plan(session.plan, planner(session, entry), session.plan.entry_number(entry), session.machine.target,
                     timer, database, search);
}

/// The time of the session's plan over that of the one with no tuned decisions, both under default schedules.
double plan_ratio(const Session& session, const backend::Executable& defaults, const std::string& entry,
                  tuning::StepTimer& timer) {
  const auto is_preferred = [](const backend::PlanDecision& d) { return d.value == d.choice.preferred; };
  if (std::ranges::all_of(session.plan.decisions, is_preferred) || interrupted()) return 1;
  const backend::Plan usual = session.plan_with({entry}, {});
  const backend::Executable other(usual, session.machine.target, default_schedules(usual, session.machine.target));
  return timer.compare(other, defaults, -1, 1).step_ratio;
}

tuning::TuneReport tune_step(const TuneOptions& options, Session& session, cost::CostModel* cost_model,
                             double deadline) {
  const Machine& machine = session.machine;
  tuning::RunnerPool* const runners = machine.runners.get();
  const std::string entry = session.pick_entry(ir::train_entry, ir::predict_entry);
  session.make_plan({entry});
  if (runners != nullptr) runners->stop_waiting_when([deadline] { return interrupted() || now() > deadline; });
  backend::Target filed = machine.target;
  filed.at_hand |= runners != nullptr; // runners measure on the target machine itself
  tuning::Database database(options.machine.database, filed, tuning::Database::Mode::Write);
  const int number = session.plan.entry_number(entry);
  if (options.trials != 0 && tuning::can_measure(machine.target)) tuning::ensure_machine(database, machine.target);
  if (machine.description && !machine.target.at_hand && !database.machine())
    database.describe_machine(*machine.description); // so that a different machine of the same name is filed apart
  if (cost_model != nullptr && !options.cost_model.empty() && !machine.target.gpu)
    warn_of_unknown_decisions(*cost_model, decisions_of(session));
  if (cost_model != nullptr && options.trials == 0)
    return predict_step(options, session, entry, *cost_model, database, deadline);
  const std::set<int> only = chosen_kernels(options, session, number);
  std::optional<tuning::Guide> guide;
  if (cost_model != nullptr) guide.emplace(*cost_model, machine.hardware(database), options.seed);
  session.report_unused_choices(database);
  data::Dataset data = session.dataset(entry);

  // For runners, the step runs here only to give its kernels' operands.
  const backend::Target here = runners != nullptr ? backend::make_target() : machine.target;
  tuning::StepTimer timer = session.timer({session.plan, here, default_schedules(session.plan, here)}, entry, data);
  const bool times_plans = runners == nullptr && !here.gpu;
  const tuning::PlanSearchReport plans =
      times_plans && only.empty() ? tune_plan(plan_options(options, session, guide ? &*guide : nullptr, deadline),
                                              session, entry, timer, database)
                                  : tuning::PlanSearchReport();
  if (options.trials != 0) database.note_tuning(session.plan.name, number, tuning::kernels_of(session.plan, number));
  const backend::Executable defaults(session.plan, here, default_schedules(session.plan, here));
  const double ratio = times_plans ? plan_ratio(session, defaults, entry, timer) : 1;
  const std::vector<backend::Schedule> incumbents = database.schedules(session.plan);
  const std::unique_ptr<tuning::Bench> bench =
      runners != nullptr ? tuning::remote_bench(defaults, number, machine.target, timer, incumbents, *runners)
                         : tuning::step_bench(defaults, number, machine.target, timer, incumbents);

  ProgressLine line;
  const double start = now();
  const auto show = [&](const tuning::TuneReport& report) {
    const double by_trials = report.fraction_done > 0 ? (now() - start) * (1 / report.fraction_done - 1) : INFINITY;
    line.show("{}: {:.0f} s left, {} measured, best step {} (default {})", session.plan.name,
              std::max(std::min(deadline - now(), by_trials), 0.0), report.measured, duration_text(report.step_seconds),
              duration_text(report.default_step_seconds));
  };
  tuning::TuneReport report = tuning::tune(session.plan, number, machine.target, *bench, database,
                                           {.deadline = deadline,
                                            .trials = options.trials,
                                            .seed = options.seed,
                                            .interrupted = interrupted,
                                            .progress = show,
                                            .guide = guide ? &*guide : nullptr,
                                            .only = only});
  report.plans_tried = plans.tried;
  report.plans_kept = plans.kept;
  report.plan_step_seconds = report.default_step_seconds;
  report.default_step_seconds /= ratio;
  return report;
}

void export_trials(const TuneOptions& options, std::vector<Session>& sessions, cost::CostModel* cost_model,
                   Result& result) {
  constexpr int default_trials = 16;
  const backend::Target& target = sessions.front().machine.target;
  if (!target.gpu) throw Error("--export-trials is for a GPU; give --target cuda or opencl");
  if (!options.append.empty() && sessions.size() > 1) throw Error("--append names one step, so give only one");
  const tuning::Database database(options.machine.database, target, tuning::Database::Mode::Read);
  std::optional<tuning::Guide> guide;
  if (cost_model != nullptr) guide.emplace(*cost_model, sessions.front().machine.hardware(database), options.seed);
  ProgressLine line;
  tuning::TrialExport folder(options.export_trials, target, database,
                             {.steps = sessions.size(),
                              .trials = options.trials.value_or(default_trials),
                              .seed = options.seed,
                              .guide = guide ? &*guide : nullptr,
                              .progress = [&](int candidates) { line.show("{} candidates compiled", candidates); },
                              .most_bytes = static_cast<std::int64_t>(options.max_size),
                              .appended = options.append});
  for (Session& session : sessions) {
    const std::string entry = session.pick_entry(ir::train_entry, ir::predict_entry);
    session.make_plan({entry});
    data::Dataset data = session.dataset(entry);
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
              size_text(report.bytes));
  result.line(
      "On the GPU machine, start its 'run'. Then bring it back, and give it to 'halograd tune --import-trials'.");
}

void import_trials(const TuneOptions& options, Result& result) {
  const tuning::ImportedTrials report = tuning::import_trials(options.import_trials, options.machine.database);
  result.json = {{"measured", report.measured},
                 {"rejected", report.rejected},
                 {"default_step_us", report.default_seconds * 1e6},
                 {"step_us", report.seconds * 1e6},
                 {"kernels", report.kernels},
                 {"processor", report.processor}};
  result.line("{} schedules measured on {}, {} rejected", report.measured, report.processor, report.rejected);
  result.line("{} kernels, timed alone, add up to {}, from {} by default", report.kernels,
              duration_text(report.seconds), duration_text(report.default_seconds));
  result.line("The results are in {}", options.machine.database);
}

void tune(const TuneOptions& options, Result& result) {
  if (!options.import_trials.empty()) return import_trials(options, result);
  const double deadline = now() + options.seconds.value_or(options.trials ? INFINITY : default_seconds);
  const Machine machine = resolve_machine(options.machine);
  const bool has_runners = machine.runners != nullptr;
  std::vector<Session> sessions;
  sessions.reserve(options.step.paths.size());
  for (const std::string& path : options.step.paths) sessions.emplace_back(options, path, machine);
  if (options.export_trials.empty() && !has_runners && (options.trials != 0 || options.guide != "model")) {
    machine.check_can_measure(
        machine.target.gpu ? "; --export-trials takes the measuring to a GPU machine"
                           : "; tune there, reach it with --runner, or let the cost model choose with --trials 0");
  }
  if (const backend::Target& target = machine.target; !target.gpu && options.machine.threads > target.threads) {
    warn("the machine has {0} cores, so the results are for {0} threads, and not {1}", target.threads,
         options.machine.threads);
  }
  std::optional<cost::CostModel> cost_model;
  if (options.guide == "model") cost_model = load_cost_model(options.cost_model);
  if (!options.export_trials.empty())
    return export_trials(options, sessions, cost_model ? &*cost_model : nullptr, result);
  const bool predicted = cost_model && options.trials == 0;
  defer_interrupts();

  tuning::TuneReport total;
  for (std::size_t i = 0; i < sessions.size() && !interrupted(); ++i) {
    const tuning::TuneReport report = tune_step(options, sessions[i], cost_model ? &*cost_model : nullptr,
                                                now() + (deadline - now()) / static_cast<double>(sessions.size() - i));
    total = {total.measured + report.measured,
             total.rejected + report.rejected,
             total.default_step_seconds + report.default_step_seconds,
             total.step_seconds + report.step_seconds,
             0,
             total.plans_tried + report.plans_tried,
             total.plans_kept + report.plans_kept,
             total.plan_step_seconds + report.plan_step_seconds};
    if (std::isnan(report.step_seconds)) continue;
    result.line("{}: {}{} a step, from {} by default; {} schedules measured, {} rejected", sessions[i].plan.name,
                predicted ? "predicted " : "", duration_text(report.step_seconds),
                duration_text(report.default_step_seconds), report.measured, report.rejected);
    if (predicted && report.plans_kept > 0) {
      result.line("{}: the cost model changed {} of the plan's decisions", sessions[i].plan.name, report.plans_kept);
    } else if (report.plans_tried > 0 || report.plan_step_seconds != report.default_step_seconds) {
      result.line("{}: {} changes of the plan tried and {} kept; its tuned decisions alone give {}",
                  sessions[i].plan.name, report.plans_tried, report.plans_kept,
                  duration_text(report.plan_step_seconds));
    }
  }
  result.line("{} are in {}", interrupted() ? "Interrupted; the results so far" : "The results",
              options.machine.database);
  if (predicted && !machine.target.gpu && tuning::can_measure(machine.target))
    result.line("Nothing was run; 'halograd bench --against' measures the gain");
  if (has_runners && !predicted) result.line("Those times are sums of kernels that ran alone");
  if (has_runners && !machine.target.at_hand)
    result.line("To use them, give --hardware the file that 'halograd hardware' writes with the same --runner");
  result.json = {{"measured", total.measured},
                 {"rejected", total.rejected},
                 {"default_step_us", total.default_step_seconds * 1e6},
                 {"step_us", total.step_seconds * 1e6},
                 {"plans_tried", total.plans_tried},
                 {"plans_kept", total.plans_kept},
                 {"plan_step_us", total.plan_step_seconds * 1e6},
                 {"predicted", predicted},
                 {"interrupted", interrupted()}};
}

} // namespace

void declare_tune(Flags& flags) {
  TuneOptions& options = flags.runs(tune);
  options.machine.takes_any_system = true;
  flags.after_parsing([&options] {
    if (options.step.paths.empty() && options.import_trials.empty()) throw CLI::RequiredError("step");
  });
  add_step_flags(flags, options, DatabaseUse::Write);
  add_running_flags(flags, options);
  add_time(flags, options.seconds, "Wall time for the whole command, such as 90s or 5m [60s without --trials]");
  flags.option("--trials", options.trials, "Measurements for each kernel, counting those in the database")
      ->check(at_least(0));
  flags.option("--kernel", options.kernels, "Only these kernels, as 'explain' numbers them, and not the plan")
      ->check(at_least(0));
  flags.text("--guide", options.guide, "What proposes schedules; none is evolution on measurements alone")
      ->capture_default_str()
      ->check(CLI::IsMember({"model", "none"}));
  add_cost_model(flags, options.cost_model);
  add_single_threaded(flags, options.machine)->excludes("--threads");
  flags
      .output("--export-trials", options.export_trials,
              "Write candidates into a folder that measures them on a GPU machine [16 trials]", "--export-trials")
      ->excludes("--weights", "--checkpoint", "--time", "--kernel");
  flags.text("--append", options.append, "Add the step to that folder's others, under this name")
      ->needs("--export-trials");
  flags.option("--max-size", options.max_size, "A limit on that folder's size [48MB]")
      ->transform(CLI::AsNumberWithUnit(bytes_in_unit()).description(""))
      ->check(CLI::Range(1.0, 1e15).description(""))
      ->needs("--export-trials");
  flags.input("--import-trials", options.import_trials, "Take the results back from that folder")
      ->excludes("--export-trials", "step", "--target", "--hardware", "--trials", "--time");
  add_runners(flags, options.machine, "Measure through this shell command, such as 'ssh board'. May be repeated")
      ->excludes("--export-trials", "--import-trials", "--hardware");
  add_ranks(flags, options.step);
}

} // namespace halograd::command
