#include <fmt/core.h>

#include "autotuner/measure/bench.h"
#include "autotuner/measure/candidates.h"
#include "halograd/error.h"
#include "support/process.h"

namespace halograd::tuning {
namespace {

using backend::Code;
using backend::Schedule;

class RemoteBench : public Bench {
public:
  RemoteBench(const backend::Executable& stand_in, int entry, const backend::Target& target, StepTimer& timer,
              const std::vector<Schedule>& incumbents, RunnerPool& runners)
      : target_(target), runners_(runners), usual_(default_schedules(stand_in.plan(), target)),
        defaults_(compile_kernels(stand_in.plan(), usual_, target)) {
    for (const backend::Action& action : stand_in.plan().entries[entry].actions) {
      // The threads divide a fusion group's slices among them.
      if (action.kernel >= 0)
        kernels_[action.kernel].runs += static_cast<double>(ir::ceil_div(action.slices, target.threads) * action.steps);
    }
    const std::vector<Code> chosen = compile_kernels(stand_in.plan(), incumbents, target);
    std::vector<int> numbers;
    for (auto& [number, kernel] : kernels_) {
      kernel.test = make_case(stand_in, number, timer, defaults_[number], target, folder_.path());
      kernel.best = {incumbents[number], linked(chosen[number])};
      numbers.push_back(number);
    }
    // A runner may be lost at any kernel, which then gets further turns.
    for (int turn = 0; turn < 3; ++turn)
      runners.for_each(numbers.size(), [&](std::size_t i, Runner& runner) { take_first_times(numbers[i], runner); });
    for (const auto& [number, kernel] : kernels_) {
      if (!kernel.failure.empty())
        throw Error(
            fmt::format("the runners cannot time kernel {} under its default schedule: {}", number, kernel.failure));
    }
  }

  RunnerPool& runners() override { return runners_; }
  const Code& default_code(int kernel) const override { return defaults_[kernel]; }
  protocol::Case case_of(int kernel) override { return kernels_.at(kernel).test; }

  Times times(double) override {
    Times total{0, 0};
    for (const auto& [number, kernel] : kernels_)
      total = {total.default_seconds + kernel.runs * kernel.default_seconds,
               total.seconds + kernel.runs * kernel.seconds};
    return total;
  }

  std::vector<double> weights() override {
    std::vector<double> totals(defaults_.size());
    for (const auto& [number, kernel] : kernels_) totals[number] = kernel.runs * kernel.seconds;
    return totals;
  }

  std::vector<std::optional<Win>> challenge(const std::vector<Challenger>& challengers) override {
    std::vector<std::optional<Win>> wins;
    wins.reserve(challengers.size());
    for (const auto& [number, schedule, code] : challengers) wins.push_back(challenge(number, schedule, code));
    return wins;
  }

  std::optional<Win> challenge(int number, const Schedule& schedule, const Code& code) {
    Kernel& kernel = kernels_.at(number);
    const Entrant challenger{schedule, linked(code)};
    double ratio = INFINITY;
    runners_.for_each(1, [&](std::size_t, Runner& runner) {
      // No whole step confirms the winner here, so it must be clearly ahead twice.
      const Effort effort{.expected = kernel.seconds};
      double worst = 0;
      for (int turn = 0; turn < 2; ++turn) {
        const protocol::Reply old = runner.measure(kernel.test, kernel.best.program, effort);
        if (!old.failure.empty() || old.is_last) return;
        const protocol::Reply own = runner.measure(kernel.test, challenger.program, effort);
        if (!own.failure.empty() || own.is_last ||
            !is_clearly_faster(schedule, own.seconds, kernel.best.schedule, old.seconds))
          return;
        worst = std::max(worst, own.seconds / old.seconds);
      }
      ratio = worst;
    });
    if (std::isinf(ratio)) return {};
    kernel.best = challenger;
    const double before = times(0).seconds;
    kernel.seconds *= ratio;
    return Win{times(0).seconds / before, ratio};
  }

  void take_default(int number) override {
    Kernel& kernel = kernels_.at(number);
    kernel.best = {usual_[number], kernel.test.reference};
    kernel.seconds = kernel.default_seconds;
  }

private:
  struct Entrant {
    Schedule schedule;
    protocol::Program program;
  };
  struct Kernel {
    double runs = 0; ///< in a step, one after the other
    protocol::Case test;
    Entrant best;
    double default_seconds = 0;
    double seconds = 0;
    std::string failure = "it was not tried";
  };

  protocol::Program linked(const Code& code) const {
    const std::filesystem::path library = folder_.path() / (code.digest + ".so");
    backend::link_shared({code}, target_, library);
    return describe(code, library);
  }

  void take_first_times(int number, Runner& runner) {
    Kernel& kernel = kernels_.at(number);
    if (kernel.failure.empty()) return;
    const protocol::Reply usual = runner.measure(kernel.test, kernel.test.reference, {});
    kernel.failure = usual.failure;
    kernel.seconds = kernel.default_seconds = usual.seconds;
    if (!usual.failure.empty() || usual.is_last || kernel.best.schedule == usual_[number]) return;
    const protocol::Reply best = runner.measure(kernel.test, kernel.best.program, {});
    if (best.failure.empty()) kernel.seconds = best.seconds;
  }

  const backend::Target& target_;
  RunnerPool& runners_;
  std::vector<Schedule> usual_;
  std::vector<Code> defaults_;
  TemporaryFolder folder_;
  std::map<int, Kernel> kernels_;
};

} // namespace

std::unique_ptr<Bench> remote_bench(const backend::Executable& stand_in, int entry, const backend::Target& target,
                                    StepTimer& timer, const std::vector<Schedule>& incumbents, RunnerPool& runners) {
  return std::make_unique<RemoteBench>(stand_in, entry, target, timer, incumbents, runners);
}

} // namespace halograd::tuning
