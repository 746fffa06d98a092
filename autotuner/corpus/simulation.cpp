#include "autotuner/corpus/simulation.h"

#include <fmt/core.h>
#include <oneapi/tbb/parallel_for.h>

#include "autotuner/corpus/family.h"
#include "autotuner/corpus/simulated_machine.h"
#include "autotuner/search/evolution.h"
#include "autotuner/store/description.h"
#include "costmodel/tokens/dimensions.h"
#include "support/digest.h"

namespace halograd::tuning {
namespace {

using backend::Kernel;
using backend::Schedule;
using backend::Target;

constexpr std::size_t simulated_kernels_of_a_step = 24;
/// Finding schedules takes most of the time, so each is timed on several machines that differ only in their speeds.
constexpr std::size_t machines_of_a_kernel = 3;

/// A real machine differs from any simulated one in ways that the model cannot see. So each departure from a default
/// gets an effect of its own at random, from which the model learns how unsure to be where it has no records.
double unforeseen_factor(const cost::Trial& trial, std::uint64_t machine) {
  constexpr double largest = 0.08;
  double sum = 0;
  for (std::size_t i = 0; i < trial.schedule.size(); ++i) {
    const double value = std::get<double>(trial.schedule[i].value);
    if (value == trial.defaults[i]) continue;
    const std::uint64_t bits = digest64(fmt::format("{} {} {}", machine, trial.schedule[i].name, value));
    sum += largest * (static_cast<double>(bits >> 11) * 0x1p-52 - 1);
  }
  return std::exp(sum);
}

/// The default, random schedules, and then changes of the fastest so far, as a search would meet them.
std::vector<cost::Trial> draw_trials(const Kernel& kernel, const Description& description,
                                     const SimulatedMachine& machine, std::mt19937_64& random) {
  constexpr std::array boldness = {0.15, 0.3, 0.5, 1.0};
  std::vector<cost::Trial> trials;
  std::vector<Schedule> seen;
  Schedule best = description.usual();
  double least = INFINITY;
  for (int attempt = 0; attempt < 40 && trials.size() < cost::network::members; ++attempt) {
    const Schedule schedule = attempt == 0 ? best
                              : trials.size() < 8
                                  ? description.space().random(random, boldness[random() % boldness.size()])
                                  : mutate(description.space(), best, random);
    if (std::ranges::count(seen, schedule) > 0) continue;
    seen.push_back(schedule);
    trials.push_back(description.trial({.schedule = schedule, .source = std::string(cost::simulated)}));
    if (const double seconds = machine.seconds(kernel, trials.back().derived); seconds < least)
      std::tie(best, least) = std::pair(schedule, seconds);
  }
  return trials;
}

std::vector<cost::Pool> simulate_kernel(const Kernel& kernel, const Target& architecture, std::mt19937_64 random) {
  const Target target = SimulatedMachine::draw_sizes(architecture, random);
  std::optional<Description> description;
  std::vector<cost::Trial> trials;
  std::vector<cost::Pool> pools;
  while (pools.size() < machines_of_a_kernel) {
    const SimulatedMachine machine(target, random);
    if (!description)
      trials = draw_trials(kernel, description.emplace(kernel, target, machine.hardware()), machine, random);
    if (trials.size() < 2) break;
    cost::Pool& pool = pools.emplace_back(description->pool());
    pool.hardware = machine.hardware();
    pool.roofline = roofline_seconds(kernel, target, pool.hardware);
    pool.trials = trials;
    const std::uint64_t salt = random();
    for (cost::Trial& trial : pool.trials)
      trial.seconds = machine.seconds(kernel, trial.derived) * unforeseen_factor(trial, salt);
  }
  return pools;
}

} // namespace

std::vector<cost::Pool> Simulation::next(std::size_t pools) {
  struct Job {
    Kernel kernel;
    Target target;
    std::uint64_t seed;
    std::vector<cost::Pool> pools;
  };
  std::vector<Job> jobs;
  while (jobs.size() * machines_of_a_kernel < pools) {
    std::mt19937_64 random(digest64(fmt::format("simulation {} {}", seed_, ++steps_)));
    Target target = SimulatedMachine::draw_architecture(random);
    const Family family = random() % 16 == 0 ? Family::Sparse : random() % 2 == 0 ? Family::Large : Family::Dense;
    if (family == Family::Large && target.multiplies_pairs && random() % 3 == 0)
      target.precision = backend::Precision::BF16;
    const ir::Program program = family_member(random(), random() % 1000, family).program();
    const backend::Plan plan = backend::make_plan(program, target, {std::string(ir::train_entry)});
    // Large kernels come up most often, and small ones too.
    std::vector<double> weights;
    for (const Kernel& kernel : plan.kernels)
      weights.push_back(held_out_.contains(shape_of(kernel)) ? 0 : std::sqrt(kernel.flops() + bytes_moved(kernel)));
    std::discrete_distribution<std::size_t> draw(weights.begin(), weights.end());
    for (std::size_t i = 0; i < simulated_kernels_of_a_step; ++i)
      jobs.push_back({plan.kernels[draw(random)], target, random()});
  }
  tbb::parallel_for(std::size_t{0}, jobs.size(), [&](std::size_t i) {
    jobs[i].pools = simulate_kernel(jobs[i].kernel, jobs[i].target, std::mt19937_64(jobs[i].seed));
  });
  std::vector<cost::Pool> all;
  for (Job& job : jobs) std::ranges::move(job.pools, std::back_inserter(all));
  return all;
}

} // namespace halograd::tuning
