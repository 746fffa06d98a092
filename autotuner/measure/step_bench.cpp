#include "autotuner/measure/bench.h"
#include "autotuner/measure/candidates.h"
#include "support/process.h"

namespace halograd::tuning {
namespace {

using backend::Executable;

class StepBench : public Bench {
public:
  StepBench(const Executable& defaults, int entry, const backend::Target& target, StepTimer& timer,
            const std::vector<backend::Schedule>& incumbents)
      : defaults_(defaults), plan_(defaults.plan()), entry_(entry), target_(target), timer_(timer),
        best_(std::make_unique<Executable>(plan_, target, incumbents)) {}

  RunnerPool& runners() override { return runner_; }
  const backend::Code& default_code(int kernel) const override { return defaults_.kernels()[kernel].code; }

  protocol::Case case_of(int kernel) override {
    return make_case(defaults_, kernel, timer_, default_code(kernel), target_, folder_.path());
  }

  Times times(double seconds) override {
    const StepTimer::Comparison result = timer_.compare(defaults_, *best_, -1, seconds);
    return {result.first_seconds, result.first_seconds * result.step_ratio};
  }

  std::vector<double> weights() override {
    const std::vector<double> seconds = timer_.profile(*best_, 0.03);
    std::vector<double> totals(plan_.kernels.size());
    for (std::size_t i = 0; i < seconds.size(); ++i) {
      if (const int kernel = plan_.entries[entry_].actions[i].kernel; kernel >= 0) totals[kernel] += seconds[i];
    }
    return totals;
  }

  std::optional<Win> challenge(int kernel, const backend::Schedule&, const backend::Code& code) override {
    auto challenger = best_with(kernel, backend::load({code}, target_).front());
    const auto wins = [](const StepTimer::Comparison& c) {
      const bool step_is_faster = c.step_ratio + c.step_noise < 0.998;
      const bool kernel_is_faster = c.kernel_ratio + c.kernel_noise < 0.995;
      return step_is_faster || (kernel_is_faster && c.step_ratio < 1 + c.step_noise / 2);
    };
    // Among many contenders one is always lucky, so a winner has to win twice.
    if (!wins(timer_.compare(*best_, *challenger, kernel, 0.03))) return {};
    const StepTimer::Comparison result = timer_.compare(*best_, *challenger, kernel, 0.06);
    if (!wins(result)) return {};
    best_ = std::move(challenger);
    return Win{result.second_seconds, result.kernel_ratio};
  }

  void take_default(int kernel) override { best_ = best_with(kernel, defaults_.kernels()[kernel]); }

private:
  std::unique_ptr<Executable> best_with(int kernel, backend::LoadedCode code) const {
    std::vector<backend::LoadedCode> kernels = best_->kernels();
    kernels[kernel] = std::move(code);
    return std::make_unique<Executable>(plan_, target_, std::move(kernels));
  }

  const Executable& defaults_;
  const backend::Plan& plan_;
  int entry_;
  const backend::Target& target_;
  StepTimer& timer_;
  TemporaryFolder folder_;
  RunnerPool runner_;
  std::unique_ptr<Executable> best_;
};

} // namespace

std::unique_ptr<Bench> step_bench(const Executable& defaults, int entry, const backend::Target& target,
                                  StepTimer& timer, const std::vector<backend::Schedule>& incumbents) {
  return std::make_unique<StepBench>(defaults, entry, target, timer, incumbents);
}

} // namespace halograd::tuning
