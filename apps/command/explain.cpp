#include "apps/command/console.h"
#include "apps/command/session.h"
#include "halograd/files.h"

namespace halograd::command {
namespace {

/// For each kernel: its formulas and schedule, its Halide statements, and its assembly.
void dump(const Session& session, const std::vector<backend::Schedule>& schedules,
          const std::filesystem::path& folder) {
  make_folder(folder);
  for (std::size_t i = 0; i < schedules.size(); ++i) {
    const backend::Kernel& kernel = session.plan.kernels[i];
    const backend::cpu::Lowered lowered(kernel, schedules[i], session.target);
    write_file(folder / fmt::format("kernel{}.txt", i), kernel.text() + to_string(schedules[i]) + "\n");
    write_file(folder / fmt::format("kernel{}.stmt", i), lowered.text());
    lowered.write_assembly(folder / fmt::format("kernel{}.s", i));
  }
}

std::vector<double> profile(const Session& session, const std::vector<backend::Schedule>& schedules,
                            const std::string& entry) {
  tuning::Dataset data = session.dataset(entry);
  const backend::Executable executable(session.plan, session.target, schedules);
  return session.timer(executable, entry, data).profile(executable, 1);
}

void add_memory(const halograd_program& program, int threads, Result& result) {
  const std::int64_t scratch = program.scratch_bytes * threads;
  const auto size = [](std::int64_t bytes) { return size_text(static_cast<double>(bytes)); };
  result.json.update({{"weights_bytes", program.weights_bytes},
                      {"progress_bytes", program.progress_bytes},
                      {"arena_bytes", program.arena_bytes},
                      {"scratch_bytes", scratch}});
  result.line("memory: weights {}, optimizer state and counters {}, arena {}, scratch {}", size(program.weights_bytes),
              size(program.progress_bytes), size(program.arena_bytes), size(scratch));
}

} // namespace

void explain(const Options& options, Result& result) {
  Session session(options, options.steps.front());
  const std::string entry = session.pick_entry(ir::train_entry, ir::predict_entry);
  session.make_plan({entry});
  const backend::Plan& plan = session.plan;
  const tuning::Database database(options.database, session.target, tuning::Database::Mode::Read);
  const std::vector<backend::Schedule> schedules = database.schedules(plan);
  const std::vector<double> profiled = options.profile ? profile(session, schedules, entry) : std::vector<double>();
  if (!options.output.empty()) dump(session, schedules, options.output);

  result.line("{}, entry point {}, for {} and {} threads", plan.name, entry, session.target.halide,
              session.target.threads);
  result.line("{:>6}  {:<11}  {:<30} {:>9} {:>7}  {:<24}  {}", "kernel", "type", "shape", "time", "GFLOP/s", "tensors",
              "schedule");
  result.json["kernels"] = nlohmann::json::array();
  double total = 0;
  const std::vector<backend::Action>& actions = plan.entries[plan.entry_number(entry)].actions;
  for (std::size_t i = 0; i < actions.size(); ++i) {
    if (actions[i].kernel < 0) continue;
    const backend::Kernel& kernel = plan.kernels[actions[i].kernel];
    const std::optional<tuning::Measurement> tuned = database.choice(kernel);
    const double seconds = options.profile ? profiled[i] : tuned ? tuned->seconds.value_or(NAN) : NAN;
    const std::string schedule = to_string(schedules[actions[i].kernel]);
    total += seconds;
    result.json["kernels"].push_back({{"kernel", actions[i].kernel},
                                      {"type", kernel.type()},
                                      {"shape", kernel.shape_text()},
                                      {"tensors", actions[i].label},
                                      {"flops", kernel.flops()},
                                      {"schedule", schedule},
                                      {"tuned", tuned.has_value()},
                                      {"time_us", seconds * 1e6}});
    result.line("{:>6}  {:<11}  {:<30} {:>9} {:>7}  {:<24}  {}{}", actions[i].kernel, kernel.type(),
                kernel.shape_text(), std::isnan(seconds) ? "-" : duration_text(seconds),
                std::isnan(seconds) ? "-" : fmt::format("{:.1f}", kernel.flops() / seconds / 1e9), actions[i].label,
                tuned ? "tuned: " : "", schedule);
  }
  if (std::isnan(total))
    result.line("time: unknown for kernels that are not tuned; --profile measures all of them");
  else
    result.line("time: {}, of kernels measured {}", duration_text(total),
                options.profile ? "inside the step" : "alone while tuning");

  std::vector<backend::Code> code;
  for (std::size_t i = 0; i < schedules.size(); ++i)
    code.push_back(backend::cpu::Lowered(plan.kernels[i], schedules[i], session.target).code());
  add_memory(backend::ProgramTable(plan, code, session.target).program(), session.target.threads, result);
}

} // namespace halograd::command
