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
  const backend::Code& default_code(int kernel) const override { return defaults_.apart().kernels()[kernel].code; }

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

  double joint_challenge_seconds() const override {
    return !timer_.is_quick() && !target_.gpu ? std::max(9 * timer_.step_seconds(), joint_seconds) : 0;
  }

  std::vector<std::optional<Win>> challenge(const std::vector<Challenger>& challengers) override {
    if (joint_challenge_seconds() > 0) return challenge_jointly(challengers);
    std::vector<std::optional<Win>> wins;
    wins.reserve(challengers.size());
    for (const Challenger& one : challengers) wins.push_back(challenge_alone(one.kernel, one.code));
    return wins;
  }

  void take_default(int kernel) override { best_ = best_with({{kernel, defaults_.kernels()[kernel]}}); }

private:
  static constexpr double joint_seconds = 1;

  /// All challengers run in one build, and each is judged by its own kernel's time there.
  std::vector<std::optional<Win>> challenge_jointly(const std::vector<Challenger>& challengers) {
    std::map<int, backend::LoadedCode> loaded;
    std::vector<StepTimer::Part> parts;
    for (const Challenger& one : challengers) {
      loaded.emplace(one.kernel, backend::load({one.code}, target_).front());
      parts.push_back({{one.kernel}, {one.kernel}});
    }
    const std::vector<StepTimer::Gain> gains = timer_.compare_parts(*best_, *best_with(loaded), parts, joint_seconds);
    std::vector<std::optional<Win>> wins(gains.size());
    for (std::size_t i = 0; i < gains.size(); ++i) {
      if (gains[i].share > gains[i].noise && gains[i].seconds < 0.995 * gains[i].seconds_before)
        wins[i] = Win{1 - gains[i].share, gains[i].seconds / gains[i].seconds_before};
      else
        loaded.erase(challengers[i].kernel);
    }
    best_ = best_with(loaded);
    return wins;
  }

  std::optional<Win> challenge_alone(int kernel, const backend::Code& code) {
    auto challenger = best_with({{kernel, backend::load({code}, target_).front()}});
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
    return Win{result.step_ratio, result.kernel_ratio};
  }

  std::unique_ptr<Executable> best_with(const std::map<int, backend::LoadedCode>& changed) const {
    std::vector<backend::LoadedCode> kernels = best_->kernels();
    for (const auto& [kernel, code] : changed) kernels[kernel] = code;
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
