#include "autotuner/step_timer.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "autotuner/statistics.h"

namespace halograd::tuning {
namespace {

using backend::Action;
using backend::Executable;

/// Adds up the time of the watched actions, by the plan's numbering.
class Stopwatch : public runtime::Observer {
public:
  Stopwatch(const Executable& executable, int entry, const std::function<bool(const Action&)>& watch)
      : origins_(executable.table().origins(entry)), actions_(executable.plan().entries[entry].actions) {
    for (const Action& action : actions_) watched_.push_back(watch(action) ? 1 : 0);
    seconds.resize(actions_.size());
  }

  bool before(int number, void* const*) override {
    if (watched_[origins_[number].action] != 0) start_ = now();
    return action(number).kind != Action::Kind::Check;
  }

  void after(int number) override {
    if (watched_[origins_[number].action] == 0) return;
    const double elapsed = now() - start_;
    seconds[origins_[number].action] += elapsed;
    total += elapsed;
  }

  const Action& action(int number) const { return actions_[origins_[number].action]; }

  std::vector<double> seconds;
  double total = 0;

private:
  const std::vector<backend::ProgramTable::Origin>& origins_;
  const std::vector<Action>& actions_;
  std::vector<char> watched_;
  double start_ = 0;
};

class Camera : public Stopwatch {
public:
  Camera(const Executable& executable, int entry, int kernel)
      : Stopwatch(executable, entry, [](const Action&) { return false; }), number_(kernel),
        kernel_(executable.plan().kernels[kernel]) {
    std::size_t size = 0;
    for (const auto& buffer : kernel_.buffers) {
      offsets_.push_back(size);
      size += buffer.read ? buffer.elements * size_of(buffer.type) : 0;
    }
    offsets_.push_back(size);
    picture.resize(size);
  }

  bool before(int number, void* const* buffers) override {
    if (action(number).kernel == number_ && !std::exchange(taken_, true)) {
      for (std::size_t i = 0; i < kernel_.buffers.size(); ++i)
        std::memcpy(&picture[offsets_[i]], buffers[i], offsets_[i + 1] - offsets_[i]);
    }
    return !taken_ && Stopwatch::before(number, buffers);
  }

  std::string picture;

private:
  int number_;
  const backend::Kernel& kernel_;
  std::vector<std::size_t> offsets_;
  bool taken_ = false;
};

/// Twice the standard error of a median, from the spread between the quartiles.
double uncertainty(const std::vector<double>& ratios) {
  return 1.86 * (quantile(ratios, 0.75) - quantile(ratios, 0.25)) / std::sqrt(static_cast<double>(ratios.size()));
}

} // namespace

StepTimer::StepTimer(runtime::Instance& start, int entry, int threads, std::vector<Dataset::Batch> batches)
    : entry_(entry), threads_(threads), batches_(std::move(batches)) {
  for (std::size_t i = 0; i < 3; ++i) {
    const Dataset::Batch& batch = batches_[i % batches_.size()];
    start.run(entry, batch.inputs.data(), batch.examples, nullptr); // a failed check leaves the weights usable
  }
  const std::array sizes = {start.program().weights_bytes, start.program().progress_bytes};
  for (const halograd_block block : {HALOGRAD_IN_WEIGHTS, HALOGRAD_IN_PROGRESS}) {
    memory_.at(block) = runtime::Pages(sizes.at(block));
    std::copy_n(start.address({block, 0}), sizes.at(block), memory_.at(block).data());
  }
  // Putting a large table back would take longer than the timing, so it goes on training.
  constexpr std::int64_t largest_restored = 32 << 20;
  for (const halograd_stored_tensor& tensor : start.tensors()) {
    std::byte* const first = memory_.at(tensor.place.block).data() + tensor.place.offset;
    const std::int64_t bytes = runtime::byte_count(tensor.info);
    if (bytes <= largest_restored) start_.emplace_back(first, std::vector(first, first + bytes));
  }
}

std::vector<std::unique_ptr<runtime::Instance>>
StepTimer::instances(const std::vector<const Executable*>& executables) {
  for (const Executable* executable : executables) {
    const std::size_t needed = runtime::memory_needed(executable->program(), threads_).workspace;
    if (memory_[2].data() == nullptr || memory_[2].size() < needed) memory_[2] = runtime::Pages(needed);
  }
  std::vector<std::unique_ptr<runtime::Instance>> made;
  const halograd_options options{threads_, 0, memory_[0].data(), memory_[1].data(), memory_[2].data()};
  made.reserve(executables.size());
  for (const Executable* executable : executables)
    made.push_back(
        std::make_unique<runtime::Instance>(executable->program(), options, runtime::Instance::Start::AsGiven));
  for (const auto& [place, bytes] : start_) std::ranges::copy(bytes, place);
  return made;
}

void StepTimer::call(runtime::Instance& instance, runtime::Observer& observer) {
  const Dataset::Batch& batch = batches_[next_batch_++ % batches_.size()];
  instance.run(entry_, batch.inputs.data(), batch.examples, nullptr, &observer);
}

std::vector<double> StepTimer::profile(const Executable& executable, double seconds) {
  const auto made = instances({&executable});
  Stopwatch watch(executable, entry_, [](const Action&) { return true; });
  std::vector<std::vector<double>> samples(watch.seconds.size());
  int calls = 0;
  for (const double end = now() + seconds; calls < 3 || (now() < end && calls < 20'000); ++calls) {
    call(*made[0], watch);
    for (std::size_t i = 0; i < samples.size(); ++i) samples[i].push_back(std::exchange(watch.seconds[i], 0));
  }
  std::transform(samples.begin(), samples.end(), watch.seconds.begin(), median);
  return watch.seconds;
}

StepTimer::Comparison StepTimer::compare(const Executable& first, const Executable& second, int kernel,
                                         double seconds) {
  constexpr double burst_seconds = 1.5e-3;
  const auto made = instances({&first, &second});
  const auto is_watched = [&](const Action& action) { return kernel >= 0 && action.kernel == kernel; };
  std::array watches = {Stopwatch(first, entry_, is_watched), Stopwatch(second, entry_, is_watched)};
  std::array<std::vector<double>, 2> steps;
  std::vector<double> step_ratios;
  std::vector<double> kernel_ratios;
  for (const double end = now() + seconds; step_ratios.size() < 4 || now() < end;) {
    std::array<double, 2> shares{};
    for (std::size_t turn = 0; turn < 2; ++turn) {
      const std::size_t side = (turn + step_ratios.size()) % 2;
      std::vector<double> whole;
      std::vector<double> own;
      for (double start = now(), stop = start + burst_seconds; start < stop; start = now()) {
        call(*made[side], watches[side]);
        whole.push_back(now() - start);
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

std::string StepTimer::operands(const Executable& executable, int kernel) {
  Camera camera(executable, entry_, kernel);
  next_batch_ = 3;
  call(*instances({&executable})[0], camera);
  return std::move(camera.picture);
}

} // namespace halograd::tuning
