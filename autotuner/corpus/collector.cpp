#include "autotuner/corpus/collector.h"

#include <set>

#include "autotuner/corpus/survey.h"
#include "autotuner/search/plan_search.h"
#include "backends/cpu/space.h"
#include "support/digest.h"

namespace halograd::tuning {
namespace {

using backend::Kernel;
using backend::Plan;
using backend::Target;

constexpr std::size_t kernels_of_a_step = 12;
constexpr std::size_t kernels_of_a_test = 6;
constexpr int plan_trials_of_a_step = 8;

bool handles_ids(const Kernel& kernel) {
  static const std::set<std::string> kinds = {"unique", "lookup", "bag", "patch", "scatter"};
  return kinds.contains(kernel_kind(kernel));
}

/// The kernels that are worth a pool. The more of the step's time one takes, the likelier it is to come early. That
/// goes by an estimate, so that a run which resumes picks the same ones.
std::vector<int> by_interest(const Plan& plan, int entry, const Target& target, const CollectOptions& options) {
  constexpr double fewest_points = 64;
  const std::vector<double> executions = executions_of(plan, entry, 1);
  std::multimap<double, int> ranked;
  for (int i = 0; i < std::ssize(plan.kernels); ++i) {
    const Kernel& kernel = plan.kernels[i];
    if (executions[i] == 0 || kernel.points(kernel.all_axes()) < fewest_points) continue;
    if (options.family == Family::Sparse && !handles_ids(kernel)) continue;
    // A map has few schedules that differ, and they differ little.
    if (options.for_tests && kernel.reductions.empty() && (kernel.spatial < 3 || kernel.serial)) continue;
    const double cycles = executions[i] * (backend::cpu::Space(kernel, target).cycles() + bytes_moved(kernel) / 16);
    const double draw = static_cast<double>((digest64(kernel.text()) >> 11) + 1) * 0x1p-53;
    ranked.emplace(-std::log(draw) / cycles, i);
  }
  std::vector<int> numbers;
  for (const auto& [place, number] : ranked) numbers.push_back(number);
  return numbers;
}

class Collector {
public:
  Collector(std::filesystem::path database, const CollectOptions& options)
      : database_(std::move(database)), options_(options) {}

  bool is_done() const { return report_.kernels >= options_.kernels || options_.must_stop(); }
  const CollectReport& report() const { return report_; }

  void add_step(std::uint64_t number, Target target) {
    if (options_.family == Family::Large && target.multiplies_pairs && number % 7 == 6)
      target.precision = backend::Precision::BF16;
    const ir::Program program = family_member(options_.seed, number, options_.family).program();
    const MakePlan make = [&](const backend::PlanChooser& choose) {
      return backend::make_plan(program, target, {std::string(ir::train_entry)}, choose);
    };
    const Plan plan = make({});
    const int entry = plan.entry_number(ir::train_entry);
    const std::vector<int> kernels = missing_kernels(plan, entry, target);
    if (kernels.empty()) return;

    const backend::Executable defaults(plan, target, default_schedules(plan, target));
    const RandomBatch batch(program.entry(ir::train_entry), 0);
    std::vector<RunningStep> steps;
    steps.emplace_back(defaults, target, batch, entry);
    // A slow step takes longer to time than its schedules take to compile.
    while (steps.back().target.threads > 1 && (steps.front().timer.is_quick() || number % 3 == 0)) {
      Target fewer = target;
      fewer.threads = steps.back().target.threads / 2;
      steps.emplace_back(defaults, fewer, batch, entry);
    }
    Database database(database_, target, Database::Mode::Write);
    ensure_machine(database, target);
    std::optional<Guide> guide;
    if (options_.guide != nullptr) guide.emplace(*options_.guide, Hardware{target, describe_hardware(target)}, number);
    const std::vector<Survey> surveys =
        survey(defaults, kernels, steps,
               {options_.for_tests, guide ? &*guide : nullptr, digest64(plan.name), options_.must_stop});
    if (surveys.empty()) return;
    // The first target's records mark a kernel as done, so they are stored last.
    for (std::size_t i = surveys.size(); i-- > 0;) store(plan, kernels, surveys[i], steps[i].target);
    report_.kernels += static_cast<int>(kernels.size());
    if (!options_.for_tests && kernels.size() > 1) {
      report_.plan_trials += survey_plan(plan, make, target, steps.front().timer, database,
                                         {.trials = plan_trials_of_a_step, .interrupted = options_.must_stop});
    }
    options_.progress(report_);
  }

private:
  /// Counts the step's kernels that the database has, and returns those to measure.
  std::vector<int> missing_kernels(const Plan& plan, int entry, const Target& target) {
    const Database database(database_, target, Database::Mode::Read);
    std::vector<int> missing;
    std::size_t room = options_.for_tests ? kernels_of_a_test : kernels_of_a_step;
    for (const int number : by_interest(plan, entry, target, options_)) {
      const Kernel& kernel = plan.kernels[number];
      if (room == 0 || report_.kernels + std::ssize(missing) >= options_.kernels) break;
      if (!seen_.insert(digest(kernel.text())).second) continue;
      --room;
      if (database.measurements(kernel).empty()) {
        missing.push_back(number);
        continue;
      }
      ++report_.kernels;
      for (Target own = target; own.threads > 0; own.threads /= 2)
        report_.records += Database(database_, own, Database::Mode::Read).measurements(kernel).size();
    }
    return missing;
  }

  void store(const Plan& plan, const std::vector<int>& kernels, const Survey& found, const Target& target) {
    Database database(database_, target, Database::Mode::Write);
    ensure_machine(database, target);
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      database.record(plan.kernels[kernels[i]], found[i]);
      report_.records += found[i].size();
      report_.measured += found[i].size();
    }
  }

  std::filesystem::path database_;
  const CollectOptions& options_;
  std::set<std::string> seen_;
  CollectReport report_;
};

} // namespace

std::vector<Target> target_configurations(int threads) {
  std::vector<Target> targets = {backend::make_target("host", threads)};
  for (const char* name : {"x86-64-linux-avx2", "x86-64-linux-sse41"}) {
    const Target narrower = backend::make_target(name, threads);
    if (narrower.runs_here && narrower.lanes < targets.back().lanes) targets.push_back(narrower);
  }
  return targets;
}

CollectReport collect(const std::filesystem::path& database, const std::vector<Target>& targets,
                      const CollectOptions& options) {
  // Each target gets twice as many steps as the next, since users tune for the first. The count of a number's trailing
  // ones does that, and has no period in common with the families' designs.
  Collector collector(database, options);
  for (std::uint64_t number = 0; !collector.is_done(); ++number)
    collector.add_step(number, targets[std::countr_one(number) % targets.size()]);
  return collector.report();
}

} // namespace halograd::tuning
