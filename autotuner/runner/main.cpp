// halograd-runner checks and times one kernel at a time. It is a process of its own, without Halide, so that
// a candidate which crashes or hangs costs only itself.

#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <iostream>

#include "autotuner/runner/expectation.h"
#include "autotuner/statistics.h"

namespace halograd::tuning {
namespace {

/// Other work on the machine only ever adds time, so a low quantile is the steadiest figure.
double time_of(Trial& trial, double first, const protocol::Request& request) {
  constexpr double shortest_sample = 200e-6;
  const double warm = std::min(first, trial.run(1));
  const int runs = static_cast<int>(std::clamp(shortest_sample / std::max(warm, 1e-8), 1.0, 1e4));
  std::vector<double> samples;
  for (const double end = now() + request.budget_seconds; samples.size() < 3 || now() < end;) {
    samples.push_back(trial.run(runs));
    if (std::min(warm, quantile(samples, 0)) > request.hopeless_seconds) break;
  }
  return quantile(samples, 0.2);
}

protocol::Reply answer(const protocol::Request& request, std::optional<Expectation>& expectation) {
  if (!expectation || expectation->file() != request.test.file) expectation.emplace(request.test);
  Trial trial(request.test, request.candidate, expectation->operands());
  const double first = trial.run(1);
  const std::string fault = expectation->fault_in(trial);
  return {fault.empty() ? time_of(trial, first, request) : 0, fault};
}

} // namespace
} // namespace halograd::tuning

int main() try {
  prctl(PR_SET_PDEATHSIG, SIGKILL); // a hung candidate must not outlive a killed tuner
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  std::optional<halograd::tuning::Expectation> expectation;
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << nlohmann::json(halograd::tuning::answer(nlohmann::json::parse(line), expectation)).dump() << std::endl;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "halograd-runner: " << error.what() << '\n';
  return 1;
}
