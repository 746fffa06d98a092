#include "autotuner/measure/step_timer.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "autotuner/measure/runner/operands.h"
#include "dsl/interpreter/random_inputs.h"
#include "support/statistics.h"

namespace halograd::tuning {
namespace {

using backend::Action;
using backend::Executable;

/// In seconds. A call this long is its own average, so fewer of them are taken.
constexpr double slow_step = 0.25;

/// Adds up the time of the watched actions, by the plan's numbering.
class Stopwatch : public runtime::Observer {
public:
  Stopwatch(const Executable& executable, int entry, const std::function<bool(const Action&)>& watch)
      : origins_(executable.apart().table().origins(entry)) {
    for (const Action& action : executable.plan().entries[entry].actions) watched_.push_back(watch(action) ? 1 : 0);
    seconds.resize(watched_.size());
  }

  Verdict before(int number) override { return watched_[origins_[number]] != 0 ? Verdict::Time : Verdict::Run; }

  void after(int number, double elapsed) override {
    seconds[origins_[number]] += elapsed;
    total += elapsed;
  }

  std::vector<double> seconds;
  double total = 0;

private:
  const std::vector<int>& origins_;
  std::vector<char> watched_;
};

/// Twice the standard error of a median, from the spread between the quartiles.
double uncertainty(const std::vector<double>& ratios) {
  return 1.86 * (quantile(ratios, 0.75) - quantile(ratios, 0.25)) / std::sqrt(static_cast<double>(ratios.size()));
}

} // namespace

std::vector<double> executions_of(const backend::Plan& plan, int entry, int threads) {
  std::vector<double> counts(plan.kernels.size());
  for (const Action& action : plan.entries[entry].actions) {
    if (action.kernel >= 0)
      counts[action.kernel] += static_cast<double>(ir::ceil_div(action.slices, threads) * action.steps);
  }
  return counts;
}

RandomBatch::RandomBatch(const ir::EntryPoint& entry, std::uint64_t seed)
    : Batch{{}, std::max<std::int64_t>(entry.batch, 1)} {
  std::mt19937_64 random(seed);
  for (const ir::NodePtr& input : entry.inputs) {
    const runtime::Pages& own = values_.emplace_back(element_count(input->shape) * size_of(input->type));
    fill_at_random(entry, input, {own.data(), own.size()}, random);
    inputs.push_back(own.data());
  }
}

StepTimer::StepTimer(runtime::Instance& start, int entry, int threads, std::vector<runtime::Batch> batches)
    : entry_(entry), threads_(threads), batches_(std::move(batches)), device_(start.engine().device()),
      frozen_(start.frozen_block()) {
  for (std::size_t i = 0; i < 3; ++i) {
    const runtime::Batch& batch = batches_[i % batches_.size()];
    const double began = now();
    start.run(entry, batch.inputs.data(), batch.extents(), nullptr);
    start.wait(); // a failed check leaves the weights usable
    step_seconds_ = std::min(step_seconds_, now() - began);
    if (i > 0 && step_seconds_ > slow_step) break; // the first call also maps the memory
  }
  reserve(HALOGRAD_IN_WEIGHTS, start.program().weights_bytes);
  reserve(HALOGRAD_IN_PROGRESS, start.program().progress_bytes);
  const auto own = instance(start.program());
  for (const halograd_block block : {HALOGRAD_IN_WEIGHTS, HALOGRAD_IN_PROGRESS})
    own->engine().copy({block, 0, memory_.at(block).bytes}, start.engine());
  // Restoring a large table would take longer than the timing, so large tensors keep their trained values.
  constexpr std::int64_t largest_restored = 32 << 20;
  for (const halograd_stored_tensor& tensor : start.tensors()) {
    if (tensor.place.bytes > largest_restored || tensor.is_frozen != 0) continue;
    start.engine().read(tensor.place, start_.emplace_back(tensor.place, tensor.place.bytes).second.data());
  }
}

void StepTimer::reserve(halograd_block block, std::int64_t bytes) {
  Block& own = memory_.at(block);
  if (own.bytes >= bytes) return;
  own = device_ ? Block{{}, device_->allocate(bytes + 1), bytes} : Block{runtime::Pages(bytes), {}, bytes};
  // Otherwise the first kernel to reach each page would be charged for mapping it.
  std::fill_n(own.pages.data(), own.pages.size(), std::byte{0});
}

std::unique_ptr<runtime::Instance> StepTimer::instance(const halograd_program& program, std::byte* weights) {
  const auto address = [&](int i) { return device_ ? memory_.at(i).on_device.get() : memory_.at(i).pages.data(); };
  return std::make_unique<runtime::Instance>(
      program, halograd_options{threads_, 0, weights != nullptr ? weights : address(0), address(1), address(2)},
      runtime::Setup{.first_values = false, .checks = false, .device = device_, .stands_in = true, .frozen = frozen_});
}

std::vector<std::unique_ptr<runtime::Instance>>
StepTimer::instances(const std::vector<const Executable*>& executables) {
  for (const Executable* executable : executables)
    reserve(HALOGRAD_IN_WORKSPACE, runtime::memory_needed(executable->program(), threads_).workspace);
  std::vector<std::unique_ptr<runtime::Instance>> made;
  made.reserve(executables.size());
  for (const Executable* executable : executables) {
    const halograd_program& program = executable->program();
    const Block& weights = memory_[HALOGRAD_IN_WEIGHTS];
    std::byte* own = nullptr;
    if (!device_ && (program.weights_bytes > weights.bytes ||
                     (program.derive != 0 && &executable->plan() != &executables[0]->plan()))) {
      own = (own_weights_.at(made.size()) = runtime::Pages(program.weights_bytes)).data();
      std::memcpy(own, weights.pages.data(), std::min(weights.bytes, program.weights_bytes));
    }
    made.push_back(instance(program, own));
    if (device_) call(*made.back(), nullptr); // a driver may finish compiling at the first launch
  }
  for (const auto& [place, bytes] : start_) {
    for (const auto& one : made) one->engine().write(place, bytes.data());
  }
  return made;
}

double StepTimer::call(runtime::Instance& instance, runtime::Observer* observer) {
  const runtime::Batch& batch = batches_[next_batch_++ % batches_.size()];
  const double start = now();
  if (const halograd_status status = instance.run(entry_, batch.inputs.data(), batch.extents(), nullptr, observer);
      status < HALOGRAD_OK)
    throw RuntimeError(status, instance.error());
  instance.finish();
  const double seconds = now() - start;
  step_seconds_ = std::min(step_seconds_, seconds);
  return seconds;
}

std::vector<double> StepTimer::profile(const Executable& executable, double seconds) {
  const auto made = instances({&executable.apart()});
  Stopwatch watch(executable, entry_, [](const Action&) { return true; });
  std::vector<std::vector<double>> samples(watch.seconds.size());
  int calls = 0;
  for (const double end = now() + seconds;
       calls < (step_seconds_ > slow_step ? 1 : 3) || (now() < end && calls < 20'000); ++calls) {
    call(*made[0], &watch);
    for (std::size_t i = 0; i < samples.size(); ++i) samples[i].push_back(std::exchange(watch.seconds[i], 0));
  }
  std::transform(samples.begin(), samples.end(), watch.seconds.begin(), median);
  return watch.seconds;
}

StepTimer::Sample StepTimer::sample(const Executable& executable) {
  constexpr double burst_seconds = 2e-3;
  constexpr double evicts_caches = 8e-3; // a call this long leaves the next no warmer
  const auto made = instances({&executable.apart()});
  const bool is_warm = step_seconds_ < evicts_caches;
  if (is_warm) call(*made[0], nullptr);
  const std::vector<Action>& actions = executable.plan().entries[entry_].actions;
  std::vector<std::vector<double>> samples(executable.plan().kernels.size());
  for (const double end = now() + burst_seconds; samples[0].empty() || now() < end;) {
    Stopwatch watch(executable, entry_, [](const Action&) { return true; });
    call(*made[0], &watch);
    for (std::vector<double>& own : samples) own.push_back(0);
    for (std::size_t i = 0; i < actions.size(); ++i) {
      if (actions[i].kernel >= 0) samples[actions[i].kernel].back() += watch.seconds[i];
    }
  }
  Sample sample{{}, is_warm};
  for (std::vector<double>& own : samples) sample.seconds.push_back(quantile(std::move(own), 0.4));
  return sample;
}

StepTimer::Comparison StepTimer::compare(const Executable& first, const Executable& second, int kernel,
                                         double seconds) {
  constexpr double burst_seconds = 1.5e-3;
  // Timing one kernel on a device takes the step's launches apart, so it needs calls of its own.
  const bool times_apart = device_ && kernel >= 0;
  const auto made = instances(times_apart ? std::vector{&first, &second, &first.apart(), &second.apart()}
                                          : std::vector{&first, &second});
  const auto is_watched = [&](const Action& action) { return kernel >= 0 && action.kernel == kernel; };
  std::array watches = {Stopwatch(first, entry_, is_watched), Stopwatch(second, entry_, is_watched)};
  std::array<std::vector<double>, 2> steps;
  std::vector<double> step_ratios;
  std::vector<double> kernel_ratios;
  for (const double end = now() + seconds; step_ratios.size() < (step_seconds_ > slow_step ? 2 : 4) || now() < end;) {
    std::array<double, 2> shares{};
    for (std::size_t turn = 0; turn < 2; ++turn) {
      const std::size_t side = (turn + step_ratios.size()) % 2;
      std::vector<double> whole;
      std::vector<double> own;
      for (const double stop = now() + burst_seconds; whole.empty() || now() < stop;) {

        whole.push_back(call(*made[side], device_ ? nullptr : &watches[side]));
        if (times_apart) call(*made[2 + side], &watches[side]);
        own.push_back(std::exchange(watches[side].total, 0));
      }
      steps[side].push_back(median(whole));
      shares[side] = median(own);
    }
    step_ratios.push_back(steps[1].back() / steps[0].back());
    kernel_ratios.push_back(kernel >= 0 ? shares[1] / shares[0] : 1);
    const bool clearly_worse = step_ratios.size() >= 3 && quantile(kernel_ratios, 0) > 1.03 && median(step_ratios) > 1;
    if (clearly_worse) break;
  }
  return {median(steps[0]),         median(steps[1]),      median(step_ratios),
          uncertainty(step_ratios), median(kernel_ratios), uncertainty(kernel_ratios)};
}

std::vector<StepTimer::Gain> StepTimer::compare_parts(const Executable& first, const Executable& second,
                                                      const std::vector<Part>& parts, double seconds) {
  const std::array builds = {&first, &second};
  const auto made = instances({&first.apart(), &second.apart()});
  // For each side and each part, and last for the rest of the step, the seconds in each round.
  std::array<std::vector<std::vector<double>>, 2> times;
  times.fill(std::vector<std::vector<double>>(parts.size() + 1));
  std::vector<double> steps;
  for (const double end = now() + seconds; steps.size() < 4 || now() < end;) {
    for (std::size_t turn = 0; turn < 2; ++turn) {
      const std::size_t side = (turn + steps.size()) % 2;
      Stopwatch watch(*builds.at(side), entry_, [](const Action&) { return true; });
      call(*made[side], &watch);
      for (std::vector<double>& part : times.at(side)) part.push_back(0);
      for (std::size_t i = 0; i < watch.seconds.size(); ++i) {
        const int kernel = builds.at(side)->plan().entries[entry_].actions[i].kernel;
        const auto part = std::ranges::find_if(
            parts, [&](const Part& one) { return std::ranges::count(side == 0 ? one.first : one.second, kernel) > 0; });
        times.at(side)[part - parts.begin()].back() += watch.seconds[i];
      }
    }
    steps.push_back(0);
    for (const std::vector<double>& part : times[0]) steps.back() += part.back();
  }
  std::vector<Gain> gains;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    std::vector<double> shares;
    std::vector<double> after;
    for (std::size_t round = 0; round < steps.size(); ++round) {
      const double rest = times[0].back()[round];
      after.push_back(times[1][part][round] * (rest > 0.25 * steps[round] ? rest / times[1].back()[round] : 1));
      shares.push_back((times[0][part][round] - after.back()) / steps[round]);
    }
    gains.push_back({median(shares), uncertainty(shares), median(times[0][part]), median(after)});
  }
  return gains;
}

std::string StepTimer::operands(const Executable& executable, int kernel) {
  std::vector<bool> wanted;
  for (const backend::Kernel::Buffer& buffer : executable.plan().kernels[kernel].buffers) wanted.push_back(buffer.read);
  const runtime::Batch& batch = batches_[3 % batches_.size()];
  const int action =
      first_stage_of(executable.plan().entries[entry_], executable.apart().table().origins(entry_), kernel);
  return capture_operands(*instances({&executable.apart()})[0], entry_, batch.inputs.data(), batch.extents(), action,
                          wanted);
}

} // namespace halograd::tuning
