#include "apps/command/commands.h"
#include "apps/trainer/batches.h"
#include "autotuner/measure/candidates.h"
#include "support/statistics.h"

namespace halograd::command {
namespace {

struct BenchOptions : SessionOptions {
  std::optional<double> seconds;
  std::string against;
  bool changed_only = false;
};

/// The ratio of the step's times and its uncertainty, judged only by the kernels whose code differs.
std::pair<double, double> ratio_of_changes(tuning::StepTimer& timer, const backend::Executable& first,
                                           const backend::Executable& second, double seconds) {
  const auto missing_from = [](const backend::Executable& own, const backend::Executable& other) {
    std::set<std::string> theirs;
    for (const backend::LoadedCode& kernel : other.kernels()) theirs.insert(tuning::identity_of(kernel.code));
    std::vector<int> numbers = backend::iota_vector(0, std::ssize(own.kernels()));
    std::erase_if(numbers, [&](int i) { return theirs.contains(tuning::identity_of(own.kernels()[i].code)); });
    return numbers;
  };
  const tuning::StepTimer::Gain gain =
      timer.compare_parts(first, second, {{missing_from(first, second), missing_from(second, first)}}, seconds).front();
  return {1 - gain.share, gain.noise};
}

/// Times the step in turns with the plan and the schedules of another database, so that noise treats both alike.
void compare(const BenchOptions& options, const Session& session, const backend::Executable& executable,
             const std::string& entry, data::Dataset& data, Result& result) {
  const tuning::Database database(options.against, session.machine.target, tuning::Database::Mode::Read);
  const backend::Plan plan = session.plan_with({entry}, backend::replay_plan(database.plan_schedules()));
  const backend::Executable other(plan, session.machine.target, database.schedules(plan));
  tuning::StepTimer timer = session.timer(executable, entry, data);
  const double seconds = options.seconds.value_or(1);
  const auto whole_ratio = [&] {
    const tuning::StepTimer::Comparison times = timer.compare(other, executable, -1, seconds);
    return std::pair(times.step_ratio, times.step_noise);
  };
  const auto [ratio, noise] =
      options.changed_only ? ratio_of_changes(timer, other, executable, seconds) : whole_ratio();
  result.json.update({{"ratio", ratio}, {"ratio_noise", noise}});
  result.line("{:.3f} +- {:.3f} of the time with {}", ratio, noise,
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
  // A comparison needs the time more.
  const bool is_brief = !options.against.empty();
  const double seconds = std::min(options.seconds.value_or(1), is_brief ? 0.5 : INFINITY);
  measure(std::min(seconds / 5, 0.2), is_brief ? 1 : 2);
  const std::vector<double> samples = measure(seconds, is_brief ? 2 : 10);

  const std::int64_t arena = executable.program().arena_bytes;
  const double step = median(samples);
  const double slow = quantile(samples, 0.99);
  // Drift shows whether a step gets slower as training goes on, as it would if denormals were not flushed.
  const auto tenth = std::max<std::ptrdiff_t>(std::ssize(samples) / 10, 1);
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
  flags
      .flag("--changed-only", options.changed_only,
            "Judge that by the kernels that differ, which is steadier for a slow step")
      ->needs("--against");
}

} // namespace halograd::command
