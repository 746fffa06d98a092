#pragma once

#include "autotuner/data/dataset.h"
#include "backends/runtime/instance.h"
#include "halograd/error.h"

namespace halograd::command {

/// A loss or an update was NaN or infinite.
struct Diverged : Error {
  using Error::Error;
};

/// Runs one call and waits for it.
halograd_status run_batch(runtime::Instance& instance, int entry, const tuning::Dataset::Batch& batch,
                          void* const* outputs);

/// Takes a data set through an entry point, a batch at a time. The ranks of a job each take their part of a batch.
class Batches {
public:
  /// What fills up a short batch for a step that takes only full ones.
  enum class Filler : std::uint8_t {
    FirstExamples,
    Discounted ///< copies of one example, which are taken out of the metrics again. The entry point must not train
  };

  /// Messages start with `name`.
  Batches(runtime::Instance& instance, int entry, const tuning::Dataset& data, std::string name,
          Filler filler = Filler::FirstExamples);

  std::int64_t size() const { return data_.batch_size() * ranks_; }
  std::int64_t count() const { return ir::ceil_div(data_.examples(), size()); }
  /// The time in calls so far, without that of reading examples.
  double seconds() const { return seconds_; }

  /// Runs that batch of the examples in `order`, or in the file's order if that is empty. Returns false if the step
  /// skipped it. A failure throws, and
  /// names `step` unless that is 0.
  bool run(std::int64_t number, std::span<const std::int64_t> order, void* const* outputs, std::int64_t step = 0);

private:
  /// Runs `batch`, and counts `times` what it adds to the totals of the metrics.
  halograd_status counted(double times, const std::function<halograd_status()>& batch);

  runtime::Instance& instance_;
  int entry_;
  const tuning::Dataset& data_;
  std::string name_;
  Filler filler_;
  int ranks_;
  double seconds_ = 0;
  bool has_filled_ = false;
};

} // namespace halograd::command
