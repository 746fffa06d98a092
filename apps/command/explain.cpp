#include <fmt/format.h>

#include "apps/command/commands.h"
#include "apps/command/launches.h"
#include "apps/command/profile.h"
#include "autotuner/search/reasons.h"
#include "autotuner/store/description.h"
#include "support/files.h"

namespace halograd::command {
namespace {

struct ExplainOptions : SessionOptions {
  bool profile = false;
  std::string trace;
  std::string report;
  std::optional<double> seconds;
  std::string dump;
  std::optional<int> kernel;
  bool tokens = false;
  std::string cost_model;
};

/// For each kernel: its formulas and schedule, its Halide statements, and its assembly.
void dump(const Session& session, const std::vector<backend::Schedule>& schedules,
          const std::filesystem::path& folder) {
  make_folder(folder);
  for (std::size_t i = 0; i < schedules.size(); ++i) {
    const backend::Kernel& kernel = session.plan.kernels[i];
    const auto lowered = lower(kernel, schedules[i], session.machine.target);
    write_file(folder / fmt::format("kernel{}.txt", i), kernel.text() + to_string(schedules[i]) + "\n");
    write_file(folder / fmt::format("kernel{}.stmt", i), lowered->text());
    lowered->write_assembly(
        folder /
        fmt::format("kernel{}{}", i, session.machine.target.gpu ? object_extension(session.machine.target) : ".s"));
  }
}

/// A kernel under one schedule, as the cost model sees it.
struct Reading {
  std::string hardware;
  std::string task;
  std::string structure;
  std::string decisions;
  std::string derived;
  double seconds;

  std::string sentence() const { return fmt::format("{} {} {} {} {}", hardware, task, structure, decisions, derived); }
};

std::vector<Reading> read_kernels(const Session& session, const std::vector<backend::Schedule>& schedules,
                                  const cost::CostModel& cost_model, tuning::Guide& guide) {
  std::vector<Reading> readings;
  for (std::size_t i = 0; i < schedules.size(); ++i) {
    const backend::Kernel& kernel = session.plan.kernels[i];
    const cost::Pool& pool = guide.description(kernel).pool();
    const cost::Trial trial = guide.description(kernel).trial({schedules[i]});
    const auto text = [&](cost::Part part, const cost::Fields& fields) {
      return tokens_text(cost_model.vocabulary(), part, fields);
    };
    std::vector<std::string> structure;
    for (const cost::Fields& token : pool.structure) structure.push_back(text(cost::Part::Structure, token));
    readings.push_back(
        {text(cost::Part::Hardware, pool.hardware), text(cost::Part::Task, pool.task),
         fmt::format("{}", fmt::join(structure, " ")), text(cost::Part::Schedule, trial.schedule),
         text(cost::Part::Derived, trial.derived),
         tuning::knows(cost_model, session.machine.target) ? guide.predict(kernel, schedules[i]).seconds : NAN});
  }
  return readings;
}

std::string time_text(double seconds) { return std::isnan(seconds) ? "-" : duration_text(seconds); }

constexpr std::string_view profile_columns = " {:>7} {:>6} {:>8}";

/// Adds a kernel's profiled figures to its JSON, and returns them as the columns of its row.
std::string add_figures(const Profile& profile, const Profile::Row& row, nlohmann::json& kernel) {
  const double fraction = row.seconds / profile.seconds();
  const double over = row.seconds / profile.roofline_of(row);
  kernel.update({{"share", fraction},
                 {"gflops", row.flops / row.seconds / 1e9},
                 {"gbps", row.bytes / row.seconds / 1e9},
                 {"roofline_us", 1e6 * profile.roofline_of(row)},
                 {"over_roofline", over}});
  return fmt::format(profile_columns, figure_text(row.bytes / row.seconds / 1e9), figure_text(100 * fraction, "%"),
                     figure_text(over, "x"));
}

void add_totals(const Profile& profile, Result& result) {
  result.json.update({{"time_us", 1e6 * profile.seconds()},
                      {"roofline_us", 1e6 * profile.roofline()},
                      {"gflops", profile.total(&Profile::Row::flops) / profile.seconds() / 1e9},
                      {"peak_gflops", profile.peak_flops / 1e9},
                      {"peak_gbps", profile.peak_bytes / 1e9}});
  result.line("time: {}, measured inside the step; {} the roofline at {} GFLOP/s and {} GB/s",
              duration_text(profile.seconds()), figure_text(profile.seconds() / profile.roofline(), "x"),
              figure_text(profile.peak_flops / 1e9), figure_text(profile.peak_bytes / 1e9));
}

void add_prediction(int kernel, const Reading& reading, double measured, const std::vector<std::string>& reasons,
                    Result& result) {
  result.json["prediction"] = {{"kernel", kernel}, {"reasons", reasons}};
  result.line("one run of kernel {}: predicted {}, measured {}", kernel, time_text(reading.seconds),
              std::isnan(measured) ? "never" : duration_text(measured));
  for (const std::string& reason : reasons) result.line("  {}", reason);
}

void add_tokens(const Reading& reading, Result& result) {
  result.line("as the cost model reads it:");
  result.line("  hardware   {}\n  kernel     {}\n  structure  {}\n  decisions  {}\n  derived    {}", reading.hardware,
              reading.task, reading.structure, reading.decisions, reading.derived);
}

void add_memory(const halograd_program& program, int threads, Result& result) {
  const std::int64_t scratch = program.scratch_bytes * threads;
  result.json.update({{"weights_bytes", program.weights_bytes + program.frozen_bytes},
                      {"shared_bytes", program.frozen_bytes},
                      {"progress_bytes", program.progress_bytes},
                      {"arena_bytes", program.arena_bytes},
                      {"scratch_bytes", scratch}});
  result.line("memory: weights {}{}, optimizer state and counters {}, arena {}, scratch {}",
              size_text(program.weights_bytes + program.frozen_bytes),
              program.frozen_bytes > 0 ? fmt::format(" ({} frozen and shared)", size_text(program.frozen_bytes)) : "",
              size_text(program.progress_bytes), size_text(program.arena_bytes), size_text(scratch));
}

void add_decisions(const backend::Plan& plan, const std::string& entry, Result& result) {
  result.json["plan"] = nlohmann::json::array();
  bool has_heading = false;
  for (const backend::PlanDecision& decision : plan.decisions) {
    if (!decision.concerns(entry)) continue;
    const auto& [subject, choice, value, entries] = decision;
    result.json["plan"].push_back({{"subject", subject.digest},
                                   {"description", subject.description},
                                   {"decision", choice.name},
                                   {"value", value},
                                   {"default", choice.preferred}});
    // Most subgraphs could be cut into blocks or computed again, and are not worth it.
    if (choice.values.size() == 1 && value == 0) continue;
    if (!std::exchange(has_heading, true)) result.line("decisions of the plan:");
    result.line("  {:.8}  {:<44}  {}={}{}", subject.digest, subject.description, choice.name, value,
                value != choice.preferred ? fmt::format(", by default {}", choice.preferred) : "");
  }
}

/// The line before a loop's kernels.
void add_loop(std::span<const backend::Action> from, Result& result) {
  const backend::Action& action = from.front();
  const backend::Action::Loop& loop = action.loop;
  const auto kernels =
      std::ranges::count_if(from.subspan(1, loop.body), [](const backend::Action& one) { return one.kernel >= 0; });
  const char* const most = action.storage.size() > 1 ? "up to " : "";
  if (action.subject.empty()) {
    result.line("{:8}a loop of {}{} steps{} over the next {} kernels", "", most, loop.turns,
                loop.is_reversed ? ", last first," : "", kernels);
  } else {
    result.line("{:8}a loop of {}{} block{}{} over the next {} kernels [{:.8}]", "", most, loop.turns,
                loop.turns > 1 ? "s" : "", loop.is_shared ? ", which the threads divide," : "", kernels,
                action.subject);
  }
}

void explain(const ExplainOptions& options, Result& result) {
  Session session(options);
  const std::string entry = session.pick_entry(ir::train_entry, ir::predict_entry);
  session.make_plan({entry});
  const backend::Plan& plan = session.plan;
  const tuning::Database database(options.machine.database, session.machine.target, tuning::Database::Mode::Read);
  const std::vector<backend::Schedule> schedules = session.choose_schedules().schedules;
  const bool profiles = options.profile || !options.trace.empty() || !options.report.empty();
  for (const std::string& path : {options.trace, options.report}) {
    if (!path.empty()) check_writable(path);
  }
  const Profile profile =
      profiles ? take_profile(session, schedules, entry, database, options.seconds.value_or(1)) : Profile();
  if (!options.dump.empty()) dump(session, schedules, options.dump);

  cost::CostModel cost_model = load_cost_model(options.cost_model);
  tuning::Guide guide(cost_model, session.machine.hardware(database), options.seed);
  const std::vector<Reading> readings = read_kernels(session, schedules, cost_model, guide);

  const backend::Target& target = session.machine.target;
  std::vector<backend::Code> code;
  std::optional<LaunchReport> launches;
  if (target.gpu) {
    code = prepare_kernels(plan, schedules, target);
    launches.emplace(plan.entries[plan.entry_number(entry)], plan.kernels, code, target);
  }
  for (std::size_t i = code.size(); i < schedules.size(); ++i)
    code.push_back(lower(plan.kernels[i], schedules[i], target)->code());

  const std::string title = fmt::format("{}, entry point {}, for {} and {}", plan.name, entry, target.halide,
                                        target.gpu ? target.processor : fmt::format("{} threads", target.threads));
  result.line("{}", title);
  constexpr std::string_view row = "{:>6}  {:<11}  {:<30} {:>9} {:>9} {:>7}{}  {:<24}  {}{}";
  result.line(row, "kernel", "type", "shape", "predicted", "time", "GFLOP/s",
              profiles ? fmt::format(profile_columns, "GB/s", "share", "roofline") : "", "tensors", "schedule", "");
  result.json["kernels"] = nlohmann::json::array();
  double total = 0;
  int shown = -1; // the kernel that --kernel names, or else the slowest
  double shown_seconds = NAN;
  double heaviest = -1;
  const std::vector<backend::Action>& actions = plan.entries[plan.entry_number(entry)].actions;
  for (std::size_t i = 0; i < actions.size(); ++i) {
    const int number = actions[i].kernel;
    if (actions[i].loop.body > 0 && !actions[i].loop.is_over_slices) add_loop(std::span(actions).subspan(i), result);
    if (number < 0) continue;
    const backend::Kernel& kernel = plan.kernels[number];
    const auto if_used = [&](const std::optional<tuning::Measurement>& stored) {
      return stored && stored->schedule == schedules[number] ? stored : std::nullopt;
    };
    const std::optional<tuning::Measurement> tuned = if_used(database.choice(kernel));
    // A kernel is predicted and tuned for one slice and one step, and the threads share the slices.
    const auto turns = static_cast<double>(ir::ceil_div(actions[i].slices, target.threads) * actions[i].steps);
    const double seconds = profiles ? profile.rows[i].seconds : tuned ? turns * tuned->seconds.value_or(NAN) : NAN;
    const double predicted = turns * readings[number].seconds;
    const double all_flops = kernel.flops() * static_cast<double>(actions[i].slices * actions[i].steps);
    const std::string schedule = to_string(schedules[number]);
    total += seconds;
    const double weight = std::isnan(predicted) ? all_flops : predicted;
    if (options.kernel ? options.kernel == number : weight > heaviest)
      std::tie(shown, shown_seconds, heaviest) = std::tuple(number, seconds / turns, weight);
    result.json["kernels"].push_back(
        {{"kernel", number},
         {"type", kernel.type()},
         {"shape", kernel.shape_text()},
         {"tensors", actions[i].label},
         {"flops", all_flops},
         {"chain", actions[i].fusion_group >= 0 ? nlohmann::json(actions[i].fusion_group) : nullptr},
         {"slices", actions[i].slices},
         {"schedule", schedule},
         {"tuned", tuned.has_value()},
         {"held_out_as", tuning::shape_of(kernel)},
         {"sentence", readings[number].sentence()},
         {"predicted_us", predicted * 1e6},
         {"time_us", seconds * 1e6}});
    const double flops = profiles ? profile.rows[i].flops : all_flops;
    result.line(row, number, kernel.type(), shape_text(kernel, actions[i]), time_text(predicted), time_text(seconds),
                figure_text(flops / seconds / 1e9),
                profiles ? add_figures(profile, profile.rows[i], result.json["kernels"].back()) : "", actions[i].label,
                tuned                                  ? "tuned: "
                : if_used(database.prediction(kernel)) ? "predicted: "
                                                       : "",
                schedule);
    if (actions[i].is_in_loop) result.json["kernels"].back()["steps"] = actions[i].steps;
    if (launches) launches->add_those_of(static_cast<int>(i), result);
  }
  if (shown < 0 && options.kernel) throw Error(fmt::format("entry point {} has no kernel {}", entry, *options.kernel));
  if (launches) launches->add_total(result);
  add_decisions(plan, entry, result);
  if (shown >= 0) {
    const bool is_predicted = !std::isnan(readings[shown].seconds);
    add_prediction(
        shown, readings[shown], shown_seconds,
        is_predicted ? reasons_for(plan.kernels[shown], schedules[shown], guide) : std::vector<std::string>(), result);
    if (options.tokens) add_tokens(readings[shown], result);
  }
  if (profiles)
    add_totals(profile, result);
  else if (std::isnan(total))
    result.line("time: unknown for kernels that are not tuned; --profile measures all of them");
  else
    result.line("time: {}, of kernels measured alone while tuning", duration_text(total));
  if (!options.trace.empty()) write_file(options.trace, chrome_trace(profile, title));
  if (!options.report.empty())
    write_file(options.report, html_report(profile, title, plan, plan.entry_number(entry), schedules, code, database));

  add_memory(backend::ProgramTable(plan, code, session.machine.target).program(), session.machine.target.threads,
             result);
}

} // namespace

void declare_explain(Flags& flags) {
  ExplainOptions& options = flags.runs(explain);
  options.machine.takes_any_system = true;
  add_step_flags(flags, options);
  add_running_flags(flags, options);
  flags.flag("--profile", options.profile, "Measure each kernel inside real steps");
  flags.output("--trace", options.trace, "Profile, and write a Chrome trace", "--trace");
  flags.output("--report", options.report, "Profile, and write a page of HTML", "--report");
  add_time(flags, options.seconds, "How long to profile [1s]");
  flags.output("--dump", options.dump, "A folder for each kernel's formulas, Halide statements and assembly");
  flags.option("--kernel", options.kernel, "The kernel whose prediction to explain [the slowest]")->check(at_least(0));
  flags.flag("--tokens", options.tokens, "Also show the tokens that the cost model reads for that kernel");
  add_cost_model(flags, options.cost_model);
  add_ranks(flags, options.step);
}

} // namespace halograd::command
