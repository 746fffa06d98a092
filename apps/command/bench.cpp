#include "apps/command/batches.h"
#include "apps/command/console.h"
#include "apps/command/session.h"
#include "autotuner/statistics.h"

namespace halograd::command {
namespace {

/// Times the step in turns with the schedules of another database, so that noise treats both alike.
void compare(const Session& session, const backend::Executable& executable, const std::string& entry,
             tuning::Dataset& data, Result& result) {
  const Options& options = session.options;
  const tuning::Database database(options.against, session.target, tuning::Database::Mode::Read);
  const backend::Executable other(session.plan, session.target, database.schedules(session.plan));
  const tuning::StepTimer::Comparison times =
      session.timer(executable, entry, data).compare(other, executable, -1, options.seconds.value_or(1));
  result.json.update({{"ratio", times.step_ratio}, {"ratio_noise", times.step_noise}});
  result.line("{:.3f} +- {:.3f} of the time with {}", times.step_ratio, times.step_noise,
              std::filesystem::exists(options.against)
                  ? options.against
                  : fmt::format("the default schedules, since {} does not exist", options.against));
}

} // namespace

void bench(const Options& options, Result& result) {
  Session session(options, options.steps.front());
  session.check_can_measure();
  const std::string name = session.pick_entry(ir::train_entry, ir::predict_entry);
  session.make_plan({name});
  tuning::Dataset data = session.dataset(name);
  const std::vector<tuning::Dataset::Batch> batches = data.full_batches();
  const backend::Executable executable(session.plan, session.target, session.schedules());
  const auto instance = session.instantiate(executable);
  const int entry = session.plan.entry_number(name);

  std::vector<runtime::Pages> storage;
  std::vector<void*> outputs;
  for (const halograd_port& port :
       std::span(executable.program().entries[entry].outputs, executable.program().entries[entry].output_count)) {
    outputs.push_back(storage.emplace_back(runtime::byte_count(port.info)).data());
  }
  std::size_t calls = 0;
  const auto measure = [&](double seconds, std::size_t fewest) {
    std::vector<double> samples;
    for (double start = tuning::now(), end = start + seconds; samples.size() < fewest || start < end;) {
      if (run_batch(*instance, entry, batches[calls++ % batches.size()], outputs.data()) < HALOGRAD_OK)
        throw Error(fmt::format("{}: step {}: {}", session.data_name(), calls, instance->error()));
      const double finish = tuning::now();
      samples.push_back(finish - std::exchange(start, finish));
    }
    return samples;
  };
  const double seconds = options.seconds.value_or(1);
  measure(std::min(seconds / 5, 0.2), 2);
  const std::vector<double> samples = measure(seconds, 10);

  const std::vector<backend::Action>& actions = session.plan.entries[entry].actions;
  const auto kernels =
      std::count_if(actions.begin(), actions.end(), [](const backend::Action& action) { return action.kernel >= 0; });
  const std::int64_t arena = executable.program().arena_bytes;
  const double step = tuning::median(samples);
  const double slow = tuning::quantile(samples, 0.99);
  // Drift shows whether a step gets slower as training goes on, as it would if denormals were not flushed.
  const auto tenth = std::ssize(samples) / 10;
  const double drift = tuning::median({samples.end() - tenth, samples.end()}) /
                       tuning::median({samples.begin(), samples.begin() + tenth});
  result.json = {{"step_us", step * 1e6},
                 {"p99_us", slow * 1e6},
                 {"arena_bytes", arena},
                 {"kernels", kernels},
                 {"steps", samples.size()},
                 {"drift", drift},
                 {"threads", session.target.threads}};
  result.line("{}: {} a step (median of {}; 99% within {}; last tenth over first {:.2f})", session.plan.name,
              duration_text(step), samples.size(), duration_text(slow), drift);
  result.line("{} kernels, arena {}, threads {}", kernels, size_text(static_cast<double>(arena)),
              session.target.threads);
  if (!options.against.empty()) compare(session, executable, name, data, result);
}

} // namespace halograd::command
