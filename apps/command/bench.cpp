#include "apps/command/commands.h"
#include "apps/trainer/batches.h"
#include "support/statistics.h"

namespace halograd::command {
namespace {

struct BenchOptions : SessionOptions {
  std::optional<double> seconds;
  std::string against;
};

/// Times the step in turns with the plan and the schedules of another database, so that noise treats both alike.
void compare(const BenchOptions& options, const Session& session, const backend::Executable& executable,
             const std::string& entry, data::Dataset& data, Result& result) {
  const tuning::Database database(options.against, session.machine.target, tuning::Database::Mode::Read);
  const backend::Plan plan = session.plan_with({entry}, backend::replay_plan(database.plan_schedules()));
  const backend::Executable other(plan, session.machine.target, database.schedules(plan));
  const tuning::StepTimer::Comparison times =
      session.timer(executable, entry, data).compare(other, executable, -1, options.seconds.value_or(1));
  result.json.update({{"ratio", times.step_ratio}, {"ratio_noise", times.step_noise}});
  result.line("{:.3f} +- {:.3f} of the time with {}", times.step_ratio, times.step_noise,
              std::filesystem::exists(options.against)
                  ? options.against
                  : fmt::format("the default schedules, since {} does not exist", options.against));
}

void bench(const BenchOptions& options, Result& result) {
  Session session(options);
  session.machine.check_can_measure();
  const std::string name = session.pick_entry(ir::train_entry, ir::predict_entry);
  session.make_plan({name});
  data::Dataset data = session.dataset(name);
  const std::vector<data::Dataset::Batch> batches = data.full_batches();
  const backend::Executable executable = session.compile();
  const int entry = session.plan.entry_number(name);
  const auto kernels = std::ranges::count_if(session.plan.entries[entry].actions,
                                             [](const backend::Action& action) { return action.kernel >= 0; });
  if (options.against.empty()) session.forget_formulas();
  const auto instance = session.instantiate(executable);

  std::vector<runtime::Pages> storage;
  std::vector<void*> outputs;
  for (const halograd_port& port :
       std::span(executable.program().entries[entry].outputs, executable.program().entries[entry].output_count)) {
    outputs.push_back(storage.emplace_back(runtime::byte_count(port.info)).data());
  }
  std::size_t calls = 0;
  const auto measure = [&](double seconds, std::size_t fewest) {
    std::vector<double> samples;
    for (double start = now(), end = start + seconds; samples.size() < fewest || start < end;) {
      if (trainer::run_batch(*instance, entry, batches[calls++ % batches.size()], outputs.data()) < HALOGRAD_OK)
        throw Error(fmt::format("{}: step {}: {}", session.data_name(), calls, instance->error()));
      const double finish = now();
      samples.push_back(finish - std::exchange(start, finish));
    }
    return samples;
  };
  const double seconds = options.seconds.value_or(1);
  measure(std::min(seconds / 5, 0.2), 2);
  const std::vector<double> samples = measure(seconds, 10);

  const std::int64_t arena = executable.program().arena_bytes;
  const double step = median(samples);
  const double slow = quantile(samples, 0.99);
  // Drift shows whether a step gets slower as training goes on, as it would if denormals were not flushed.
  const auto tenth = std::ssize(samples) / 10;
  const double drift =
      median({samples.end() - tenth, samples.end()}) / median({samples.begin(), samples.begin() + tenth});
  result.json = {{"step_us", step * 1e6},
                 {"p99_us", slow * 1e6},
                 {"arena_bytes", arena},
                 {"kernels", kernels},
                 {"steps", samples.size()},
                 {"drift", drift},
                 {"threads", session.machine.target.threads}};
  result.line("{}: {} a step (median of {}; 99% within {}; last tenth over first {:.2f})", session.plan.name,
              duration_text(step), samples.size(), duration_text(slow), drift);
  result.line("{} kernels, arena {}, threads {}", kernels, size_text(arena), session.machine.target.threads);
  if (!options.against.empty()) compare(options, session, executable, name, data, result);
}

} // namespace

void declare_bench(Flags& flags) {
  BenchOptions& options = flags.runs(bench);
  add_step_flags(flags, options);
  add_running_flags(flags, options);
  add_time(flags, options.seconds, "How long to measure [1s]");
  flags.input("--against", options.against, "Also time the step in turns with another database's schedules");
}

} // namespace halograd::command
