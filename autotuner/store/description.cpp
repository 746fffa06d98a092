#include "autotuner/store/description.h"

#include <cmath>

#include <fmt/core.h>

#include "autotuner/hardware/cores.h"
#include "autotuner/store/structure.h"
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

/// The traits that are also given as multiples of the default schedule's, and their names then.
constexpr std::array<std::pair<std::string_view, const char*>, 12> compared_traits = {{
    {backend::estimate_trait, "change.estimate"},
    {"loop.cycles", "change.cycles"},
    {"loop.inner", "change.inner"},
    {"loop.chunk", "change.chunk"},
    {"tile.code", "change.code"},
    {"tile.loads", "change.loads"},
    {"tile.chains", "change.chains"},
    {"memory.l1_excess", "change.l1"},
    {"memory.l2_excess", "change.l2"},
    {"memory.task_excess", "change.task_excess"},
    {"tasks.count", "change.tasks"},
    {"tasks.share", "change.share"},
}};

std::optional<double> trait_in(const backend::Traits& traits, std::string_view name) {
  const auto found = std::ranges::find(traits, name, &backend::Trait::name);
  return found != traits.end() ? std::optional(found->value) : std::nullopt;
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

// Without probes, a core or a multiprocessor is taken to be an ordinary one.
Limits limits_of(const Kernel& kernel, const Target& target, const Fields& hardware) {
  const auto given = [&](const char* name, double ordinary) {
    const double number = cost::number_in(hardware, name).value_or(0);
    return number > 0 ? number : ordinary;
  };
  const double gflops =
      target.gpu ? 180.0 * target.gpu->units : 5.5 * given("core.multiply_adds", 2) * target.lanes * target.threads;
  const double gbps = target.gpu ? 14.0 * target.gpu->units : 30 * std::sqrt(target.threads);
  return {1e-9 * kernel.flops() / given("gflops", gflops), 1e-9 * bytes_moved(kernel) / given("memory_gbps", gbps)};
}

double roofline_seconds(const Kernel& kernel, const Target& target, const Fields& hardware) {
  constexpr double call_seconds = 20e-9;
  const auto [arithmetic, memory] = limits_of(kernel, target, hardware);
  return call_seconds + std::max(arithmetic, memory);
}

Fields plan_task(const backend::Subject& subject, const std::string& decision, std::int64_t preferred) {
  Fields task = {{"type", "plan"},
                 {"plan.kind", subject.kind},
                 {"plan.decision", decision},
                 {"plan.preferred", static_cast<double>(preferred)}};
  append(task, subject.traits);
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

cost::Trial plan_trial(const std::string& decision, std::int64_t value, std::int64_t preferred) {
  return {.schedule = {{decision, static_cast<double>(value)}}, .defaults = {static_cast<double>(preferred)}};
}

void add_decision(cost::Trial& trial, const backend::Choice& choice, std::int64_t value) {
  if (choice.values.size() == 1 && value == choice.preferred && !trial.schedule.empty()) return;
  trial.schedule.push_back({choice.name, static_cast<double>(value)});
  trial.defaults.push_back(static_cast<double>(choice.preferred));
}

Description::Description(const Kernel& kernel, const Target& target, const Fields& hardware)
    : space_(kernel, target), usual_(space_.closest({})), usual_traits_(space_.traits(usual_)) {
  pool_.hardware = with_core(hardware, target);
  pool_.structure = structure_of(kernel);
  pool_.task = {{"type", kernel_kind(kernel)}};
  append(pool_.task, kernel_traits(kernel));
  pool_.shape = shape_of(kernel);
  pool_.roofline = roofline_seconds(kernel, target, pool_.hardware);
}

cost::Trial Description::trial(const Measurement& measurement) const {
  cost::Trial trial{{}, measurement.seconds, measurement.repeat, measurement.failure, measurement.source};
  std::size_t position = 0;
  space_.make([&](const backend::Choice& choice) {
    const std::int64_t value = measurement.schedule.at(position++).value;
    add_decision(trial, choice, value);
    return value;
  });
  derive(trial, space_.traits(measurement.schedule));
  return trial;
}

void Description::derive(cost::Trial& trial, const backend::Traits& traits) const {
  trial.estimate = trait_in(traits, backend::estimate_trait);
  trial.derived.reserve(traits.size() + compared_traits.size());
  append(trial.derived, traits);
  for (const auto& [name, as_change] : compared_traits) {
    const double own = trait_in(traits, name).value_or(0);
    const double usual = trait_in(usual_traits_, name).value_or(0);
    // In percent, since the differences that matter are that small.
    if (own > 0 && usual > 0) trial.derived.push_back({as_change, std::round(100 * std::log(own / usual))});
  }
}

} // namespace halograd::tuning
