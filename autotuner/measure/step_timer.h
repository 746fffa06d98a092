#pragma once

#include <cmath>

#include "backends/link/executable.h"

namespace halograd::tuning {

/// Made-up inputs for one call of an entry point.
class RandomBatch : public runtime::Batch {
public:
  RandomBatch(const ir::EntryPoint& entry, std::uint64_t seed);

private:
  std::vector<runtime::Pages> values_;
};

/// How often each kernel of the plan runs in a call of this entry point, not counting what other threads do meanwhile.
std::vector<double> executions_of(const backend::Plan& plan, int entry, int threads);

/// Runs whole calls of one entry point for their timings. It skips the checks, so that a model which diverges
/// on the same few batches still does all of its work.
class StepTimer {
public:
  struct Comparison {
    double first_seconds; ///< of a whole call
    double second_seconds;
    double step_ratio;   ///< second over first
    double step_noise;   ///< the uncertainty of that ratio
    double kernel_ratio; ///< the same for the one kernel's share
    double kernel_noise;
  };

  /// Kernels of the first build, and those that stand for them in the second.
  struct Part {
    std::vector<int> first;
    std::vector<int> second;
  };
  struct Gain {
    double share; ///< of the step, that the second build saves
    double noise;
    double seconds_before; ///< of the part
    double seconds;
  };

  struct Sample {
    std::vector<double> seconds; ///< of each kernel of the plan, in one call
    bool is_warm;                ///< the build had run before
  };

  /// Takes its starting weights from `start`, after a few calls so that optimizer state is not all zeros.
  StepTimer(runtime::Instance& start, int entry, int threads, std::vector<runtime::Batch> batches);

  /// The median seconds of each of the plan's actions.
  std::vector<double> profile(const backend::Executable& executable, double seconds);

  /// As brief a look as will do: one call of a slow step, and a few of a quick one.
  Sample sample(const backend::Executable& executable);

  /// Times two builds in turns and in the same memory, so that noise and caches treat them alike.
  /// `kernel` is the one that differs, or -1.
  Comparison compare(const backend::Executable& first, const backend::Executable& second, int kernel, double seconds);

  /// Times two builds in turns, and judges each part by itself. The kernels in no part show how the machine's speed
  /// drifted between the calls.
  std::vector<Gain> compare_parts(const backend::Executable& first, const backend::Executable& second,
                                  const std::vector<Part>& parts, double seconds);

  int entry() const { return entry_; }
  /// Of the quickest call so far.
  double step_seconds() const { return step_seconds_; }
  /// Whether the step can be timed often enough to show one change in its whole time, with all that it does to caches.
  bool is_quick() const { return step_seconds_ <= 0.02; }

  /// The buffers that the first run of `kernel` reads, one after the other.
  std::string operands(const backend::Executable& executable, int kernel);

private:
  /// Memory on the host, or on the device.
  struct Block {
    runtime::Pages pages;
    runtime::Device::Memory on_device;
    std::int64_t bytes = -1;
  };

  void reserve(halograd_block block, std::int64_t bytes);
  /// An instance in the shared memory, which it leaves as it is.
  std::unique_ptr<runtime::Instance> instance(const halograd_program& program, std::byte* weights = nullptr);
  /// Instances in the shared memory, at the starting weights.
  std::vector<std::unique_ptr<runtime::Instance>> instances(const std::vector<const backend::Executable*>& executables);
  /// Returns the seconds that it took.
  double call(runtime::Instance& instance, runtime::Observer* observer);

  int entry_;
  int threads_;
  std::vector<runtime::Batch> batches_;
  std::size_t next_batch_ = 0;
  std::vector<std::pair<halograd_place, std::vector<std::byte>>>
      start_; ///< where each tensor lies, and its first bytes
  std::shared_ptr<runtime::Device> device_;
  runtime::FrozenBlock frozen_;
  std::array<Block, 3> memory_;
  std::array<runtime::Pages, 2> own_weights_; ///< for builds of different plans, whose derived tensors may differ
  double step_seconds_ = INFINITY;
};

} // namespace halograd::tuning
