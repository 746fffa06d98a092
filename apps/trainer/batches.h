#pragma once

#include "apps/data/dataset.h"
#include "backends/runtime/instance.h"
#include "halograd/error.h"

namespace halograd::trainer {

/// A loss or an update was NaN or infinite.
struct Diverged : Error {
  using Error::Error;
};

/// Receives a message for the user, without a line ending.
using Notify = std::function<void(const std::string&)>;
void print_to_stderr(const std::string& message);

/// Runs one call and waits for it.
halograd_status run_batch(runtime::Instance& instance, int entry, const data::Dataset::Batch& batch,
                          void* const* outputs);

/// Takes a data set through an entry point, a batch at a time. The ranks of a job each take their part of a batch.
class Batches {
public:
  /// How a short batch is padded for a step that takes only full ones.
  enum class Padding : std::uint8_t {
    FirstExamples,
    Discounted ///< copies of one example, which are taken out of the metrics again. The entry point must not train
  };

  /// Messages start with `name`.
  Batches(runtime::Instance& instance, int entry, const data::Dataset& data, std::string name,
          Notify notify = print_to_stderr, Padding padding = Padding::FirstExamples);

  std::int64_t size() const { return data_.batch_size() * ranks_; }
  std::int64_t count() const { return (data_.examples() + size() - 1) / size(); }
  /// The time in calls so far, without that of reading examples.
  double seconds() const { return seconds_; }

  /// Runs that batch of the examples in `order`, or in the file's order if that is empty. Returns false if the step
  /// skipped it. A failure throws, and names `step` unless that is 0.
  bool run(std::int64_t number, std::span<const std::int64_t> order, void* const* outputs, std::int64_t step = 0);

private:
  /// Runs `batch`, and multiplies what it adds to the metrics' totals by `weight`.
  halograd_status run_weighted(double weight, const std::function<halograd_status()>& batch);

  runtime::Instance& instance_;
  int entry_;
  const data::Dataset& data_;
  std::string name_;
  Notify notify_;
  Padding padding_;
  int ranks_;
  double seconds_ = 0;
  bool has_padded_ = false;
};

} // namespace halograd::trainer
