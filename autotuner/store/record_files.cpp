#include "autotuner/store/record_files.h"

#include <fmt/format.h>
#include <oneapi/tbb/parallel_for_each.h>

#include "autotuner/hardware/cores.h"
#include "autotuner/store/clblast.h"
#include "autotuner/store/description.h"
#include "halograd/error.h"

namespace halograd::tuning {
namespace {

void describe_kernel(cost::Pool& pool) {
  const Origin origin = Origin::from(pool.origin);
  if (origin.lowering != backend::lowering_version) return;
  const backend::Kernel kernel = backend::parse_kernel(origin.kernel);
  const backend::Target target = filed_target(origin.target, origin.threads, origin.processor, pool.hardware);
  const Description description(kernel, target, pool.hardware);
  cost::Pool described = description.pool();
  described.origin = pool.origin;
  for (cost::Trial& trial : pool.trials) {
    const std::optional<backend::Schedule> schedule = description.space().restore(to_schedule(trial.schedule));
    described.trials.push_back(
        schedule ? description.trial({*schedule, trial.seconds, trial.failure, trial.source, trial.repeat}) : trial);
    described.trials.back().position = trial.position;
  }
  pool = std::move(described);
}

/// The task keeps only what the model will be told when it writes a plan. The rest names the trial.
void describe_plan_trial(cost::Pool& pool, double preferred) {
  backend::Target target{.halide = cost::word_in(pool.hardware, "isa") == "neon" ? "arm" : "x86",
                         .processor = cost::word_in(pool.task, "processor")};
  target.lanes = static_cast<int>(std::clamp(cost::number_in(pool.hardware, "lanes").value_or(0), 1.0, 64.0));
  pool.hardware = with_core(pool.hardware, target);
  pool.shape = shape_of_subject(cost::word_in(pool.task, "subject"));
  std::erase_if(pool.task, [](const cost::Field& field) {
    return field.name != "type" && field.name.find('.') == std::string::npos;
  });
  // Only the ratio of its times means anything.
  pool.roofline = pool.trials.front().seconds.value_or(1);
  for (cost::Trial& trial : pool.trials) {
    if (trial.schedule.size() == 1 && std::holds_alternative<double>(trial.schedule[0].value))
      trial.defaults = {preferred};
  }
}

} // namespace

std::vector<cost::Pool> load_records(const std::vector<std::string>& paths, cost::Timings timings) {
  std::vector<cost::Pool> pools = cost::read_pools(paths, timings);
  tbb::parallel_for_each(pools, [&](cost::Pool& pool) {
    try {
      if (!pool.origin.empty())
        describe_kernel(pool);
      else if (const std::optional<double> preferred = cost::number_in(pool.task, "plan.preferred"))
        describe_plan_trial(pool, *preferred);
      else
        translate_clblast(pool);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: record {}, or a later one of its kernel, is damaged: {}", fmt::join(paths, ", "),
                              pool.trials.front().position + 1, error.what()));
    }
  });
  return pools;
}

} // namespace halograd::tuning
