#include "autotuner/corpus/collector.h"

#include <map>
#include <set>

#include "autotuner/measure/candidates.h"
#include "costmodel/evaluation/evaluation.h"
#include "support/digest.h"
#include "support/process.h"

namespace halograd::tuning {
namespace {

using backend::Kernel;
using backend::Target;

constexpr double most_flops = 7e8; // larger kernels take long to time, and behave like these
constexpr double fewest_points = 64;
/// Of the kernels of each kind, one in so many gets pools that are large enough to test on.
constexpr int test_period = 9;

/// A step has far more small maps and reductions than contractions, but spends its time in the contractions.
double share_wanted(const std::string& kind) {
  static const std::map<std::string, double> shares = {
      {"convolution", 0.42}, {"attention", 0.5}, {"matmul", 0.22}, {"pooling", 0.4}, {"scatter", 0.25}};
  return shares.contains(kind) ? shares.at(kind) : 0.08;
}

bool is_wanted(const Kernel& kernel, Family family) {
  static const std::set<std::string> on_ids = {"unique", "lookup", "bag", "patch", "scatter"};
  if (family == Family::Sparse)
    return on_ids.contains(kernel_kind(kernel)) && kernel.points(kernel.all_axes()) >= fewest_points;
  if (family == Family::Large && (kernel.factors().empty() ? bytes_moved(kernel) < 2e6 : kernel.flops() < 4e7))
    return false;
  const double draw = static_cast<double>(digest64(kernel.text()) >> 11) * 0x1p-53;
  return draw < share_wanted(kernel_kind(kernel)) && kernel.flops() <= most_flops &&
         kernel.points(kernel.all_axes()) >= fewest_points;
}

/// A step that runs, to take kernels' operands from.
struct RunningStep {
  RunningStep(const ir::Program& program, const backend::Plan& plan, const Target& target)
      : batch(program.entry(ir::train_entry), 0), defaults(plan, target, default_schedules(plan, target)),
        start(defaults.program(), {.threads = target.threads}),
        timer(start, plan.entry_number(ir::train_entry), target.threads, {batch}) {}

  RandomBatch batch;
  backend::Executable defaults;
  runtime::Instance start;
  StepTimer timer;
  TemporaryFolder folder;
};

class Collector {
public:
  Collector(std::filesystem::path database, const CollectOptions& options)
      : database_(std::move(database)), options_(options) {}

  bool is_done() const { return report_.kernels >= options_.kernels || options_.must_stop(); }
  const CollectReport& report() const { return report_; }

  void add_model(std::uint64_t number, const Target& target) {
    std::vector<Target> targets = {target};
    if (target.threads > 1) targets.push_back(backend::make_target(target.halide, 1));
    const ir::Program program = family_member(options_.seed, number, options_.family).program();
    const backend::Plan plan = backend::make_plan(program, target, {std::string(ir::train_entry)});
    std::optional<RunningStep> step;
    for (const backend::Action& action : plan.entries[plan.entry_number(ir::train_entry)].actions) {
      if (action.kernel < 0 || is_done()) continue;
      const Kernel& kernel = plan.kernels[action.kernel];
      if (!is_wanted(kernel, options_.family) || !seen_.insert(digest(kernel.text())).second) continue;
      add_kernel(kernel, targets, [&] {
        RunningStep& running = step ? *step : step.emplace(program, plan, target);
        return make_case(running.defaults, action.kernel, running.timer, running.defaults.kernels()[action.kernel].code,
                         target, running.folder.path());
      });
    }
  }

private:
  void add_kernel(const Kernel& kernel, const std::vector<Target>& targets,
                  const std::function<protocol::Case()>& make_test) {
    const bool for_tests = options_.family == Family::Dense && ++of_kind_[kernel_kind(kernel)] % test_period == 0;
    std::vector<Target> missing;
    for (const Target& target : targets) {
      Database database(database_, target, Database::Mode::Write);
      ensure_machine(database, target);
      const std::size_t known = database.measurements(kernel).size();
      report_.records += known;
      if (known == 0) missing.push_back(target);
    }
    if (!missing.empty()) {
      const auto pools = survey(kernel, missing, make_test(), runner_,
                                {.random_schedules = for_tests ? 3 * cost::least_test_pool / 4 : 14,
                                 .schedules = for_tests ? cost::least_test_pool : 24,
                                 .repeat = for_tests,
                                 .seed = digest64(kernel.text()),
                                 .must_stop = options_.must_stop});
      if (!pools) return;
      for (std::size_t i = 0; i < missing.size(); ++i) {
        Database(database_, missing[i], Database::Mode::Write).record(kernel, (*pools)[i]);
        report_.records += (*pools)[i].size();
        report_.measured += (*pools)[i].size();
      }
    }
    ++report_.kernels;
    options_.progress(report_);
  }

  std::filesystem::path database_;
  const CollectOptions& options_;
  Runner runner_;
  std::set<std::string> seen_;
  std::map<std::string, int> of_kind_;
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
  Collector collector(database, options);
  // Designs are spread over the targets in turn. The first target, which users tune for, gets twice as many.
  for (std::uint64_t number = 0; !collector.is_done(); ++number) {
    const std::size_t turn = (number + number / 24) % (targets.size() + 1);
    collector.add_model(number, targets[turn % targets.size()]);
  }
  return collector.report();
}

} // namespace halograd::tuning
