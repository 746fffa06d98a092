#include "autotuner/store/description.h"

#include <cmath>

#include <fmt/format.h>
#include <oneapi/tbb/parallel_for_each.h>

#include "autotuner/hardware/hardware.h"
#include "halograd/error.h"

namespace halograd::tuning {
namespace {

using backend::Kernel;
using backend::Schedule;
using backend::Target;
using cost::Fields;

void append(Fields& fields, backend::Traits traits) {
  fields.reserve(fields.size() + traits.size());
  for (backend::Trait& trait : traits) fields.push_back({std::move(trait.name), trait.value});
}

/// Without probes, a core is taken to be an ordinary one.
double roofline_seconds(const Kernel& kernel, const Target& target, const Fields& hardware) {
  constexpr double call_seconds = 20e-9;
  const auto rate = [&](const char* name, double ordinary) {
    const double given = cost::number_in(hardware, name).value_or(0);
    return 1e9 * (given > 0 ? given : ordinary);
  };
  return call_seconds + std::max(kernel.flops() / rate("gflops", 10.0 * target.lanes * target.threads),
                                 bytes_moved(kernel) / rate("memory_gbps", 30 * std::sqrt(target.threads)));
}

void describe_pool(cost::Pool& pool) {
  const Origin origin = Origin::from(pool.origin);
  if (origin.lowering != backend::lowering_version) return;
  const Kernel kernel = backend::parse_kernel(origin.kernel);
  const Target target = filed_target(origin.target, origin.threads, origin.processor, pool.hardware);
  const Description description(kernel, target, pool.hardware);
  pool.task = description.pool().task;
  pool.shape = description.pool().shape;
  pool.roofline = description.pool().roofline;
  for (cost::Trial& trial : pool.trials) {
    const std::optional<Schedule> schedule = description.space().restore(to_schedule(trial.schedule));
    if (!schedule) continue;
    const std::size_t position = trial.position;
    trial = description.trial({*schedule, trial.seconds, trial.failure, trial.source, trial.repeat});
    trial.position = position;
  }
}

} // namespace

Fields Origin::fields() const {
  return {{"target", target},
          {"threads", static_cast<double>(threads)},
          {"processor", processor},
          {"lowering", static_cast<double>(lowering)},
          {"kernel", kernel}};
}

Origin Origin::from(const Fields& fields) {
  const auto word = [&](const char* name) {
    if (cost::word_in(fields, name).empty()) throw Error(fmt::format("\"{}\" in \"halograd\" must be text", name));
    return cost::word_in(fields, name);
  };
  const auto count = [&](const char* name) {
    const double number = cost::number_in(fields, name).value_or(0);
    if (number < 1 || number > 4096) throw Error(fmt::format("\"{}\" in \"halograd\" must be from 1 to 4096", name));
    return static_cast<int>(number);
  };
  return {word("kernel"), word("target"), count("threads"), word("processor"), count("lowering")};
}

std::string shape_of(const Kernel& kernel) {
  // Layouts reorder and split axes, so sizes are compared by the number of outputs and the length of the reduction.
  return fmt::format("{} {} over {}", kernel_kind(kernel), kernel.points(kernel.spatial_axes()),
                     kernel.points(kernel.reduced_axes()));
}

Fields task_summary(const Kernel& kernel) {
  Fields task = {{"type", kernel_kind(kernel)}, {"flops", kernel.flops()}};
  for (int axis = 0; axis < kernel.rank(); ++axis)
    task.push_back({fmt::format("{}{}", axis < kernel.spatial ? "extent" : "reduced", axis),
                    static_cast<double>(kernel.axes[axis].extent)});
  return task;
}

Fields to_fields(const Schedule& schedule) {
  Fields fields;
  for (const auto& [name, value] : schedule) fields.push_back({name, static_cast<double>(value)});
  return fields;
}

Schedule to_schedule(const Fields& fields) {
  Schedule schedule;
  for (const auto& [name, value] : fields) {
    const double* number = std::get_if<double>(&value);
    if (number == nullptr || *number != std::floor(*number) || std::abs(*number) > 0x1p53 || name.empty() ||
        name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos)
      throw Error(fmt::format("{} is not a decision of halograd's", cost::to_string({{name, value}})));
    schedule.push_back({name, static_cast<std::int64_t>(*number)});
  }
  return schedule;
}

void add_decision(cost::Trial& trial, const backend::Choice& choice, std::int64_t value) {
  if (choice.values.size() == 1 && value == choice.preferred && !trial.schedule.empty()) return;
  trial.schedule.push_back({choice.name, static_cast<double>(value)});
  trial.defaults.push_back(static_cast<double>(choice.preferred));
}

Description::Description(const Kernel& kernel, const Target& target, const Fields& hardware) : space_(kernel, target) {
  pool_.hardware = hardware;
  pool_.task = {{"type", kernel_kind(kernel)}};
  append(pool_.task, kernel_traits(kernel));
  pool_.shape = shape_of(kernel);
  pool_.roofline = roofline_seconds(kernel, target, hardware);
}

cost::Trial Description::trial(const Measurement& measurement) const {
  cost::Trial trial{{}, measurement.seconds, measurement.repeat, measurement.failure, measurement.source};
  std::size_t position = 0;
  space_.make([&](const backend::Choice& choice) {
    const std::int64_t value = measurement.schedule.at(position++).value;
    add_decision(trial, choice, value);
    return value;
  });
  append(trial.derived, space_.traits(measurement.schedule));
  return trial;
}

std::vector<cost::Pool> load_records(const std::vector<std::string>& paths, cost::Timings timings) {
  std::vector<cost::Pool> pools = cost::read_pools(paths, timings);
  tbb::parallel_for_each(pools, [&](cost::Pool& pool) {
    try {
      if (!pool.origin.empty()) describe_pool(pool);
    } catch (const Error& error) {
      throw Error(fmt::format("{}: record {}, or a later one of its kernel, is damaged: {}", fmt::join(paths, ", "),
                              pool.trials.front().position + 1, error.what()));
    }
  });
  return pools;
}

} // namespace halograd::tuning
