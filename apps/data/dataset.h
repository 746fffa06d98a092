#pragma once

#include <span>

#include "apps/data/binding.h"
#include "backends/runtime/engine.h"
#include "halograd/ir/program.h"

namespace halograd::data {

/// Lengths of named axes that the user has chosen.
using GivenLengths = std::map<std::string, std::int64_t>;

/// The examples for one entry point. They stay as their files have them, and are converted a batch at a time.
class Dataset {
public:
  using Batch = runtime::Batch; ///< valid until the next one is asked for

  /// Checks that every value fits its input. Float inputs other than targets are divided by `divisor`.
  /// `batch_size` is 0 for an entry point without a batch axis.
  /// `lengths` has one for each named axis, which an array's own length replaces.
  Dataset(std::int64_t batch_size, const std::vector<InputSpec>& specs, const std::vector<Binding>& bindings,
          float divisor = 1, Extents lengths = {});
  /// For an entry point of a generated library, with one array for each input, in order.
  static Dataset of_arrays(const halograd_entry& entry, const std::vector<FileArray>& arrays, float divisor = 1);
  /// Made-up examples that every operator accepts: floats between 0 and 1, and ids within their tables.
  static Dataset invent(const ir::EntryPoint& entry, std::int64_t batches, std::uint64_t seed,
                        const GivenLengths& given = {});
  /// The entry point's inputs, none of them as a target.
  static std::vector<InputSpec> input_specs(const ir::EntryPoint& entry, const GivenLengths& given = {});
  /// For each of its named axes, the given length or else the capacity.
  static Extents lengths_for(const ir::EntryPoint& entry, const GivenLengths& given);

  /// An entry point without a batch axis has one example: all of its inputs.
  std::int64_t examples() const { return examples_; }
  std::int64_t batch_size() const { return batch_size_; }
  /// Of the named axes. They are the same for all examples.
  const Extents& lengths() const { return lengths_; }
  /// Leaves only `count` examples, from `first` on.
  void keep(std::int64_t first, std::int64_t count);

  /// The examples from `first` on, up to a batch of them.
  Batch slice(std::int64_t first) const;
  Batch gather(std::span<const std::int64_t> rows) const;
  /// The row and the input, if a batch has NaN or infinity.
  std::optional<std::pair<std::int64_t, std::string>> first_not_finite(const Batch& batch) const;
  /// The full batches of the first 256 MiB; or, if there are too few examples, one that repeats them. These stay
  /// valid as long as the data set.
  std::vector<Batch> full_batches();

private:
  struct Column {
    InputSpec spec;
    Binding source;
    float divisor;
    runtime::Pages batch;
    mutable std::string unconverted; ///< the rows of a batch as the file has them

    /// Null if the file does not have the rows as the input needs them.
    const std::byte* in_place(std::int64_t row) const;
    void convert(const FileArray& array, std::int64_t first, std::int64_t rows, std::byte* out) const;
    void convert(std::int64_t first, std::int64_t rows, std::byte* out) const {
      convert(source.array, first, rows, out);
    }
    /// Fills `batch` with these rows, counted from `first`.
    void gather(std::int64_t first, std::span<const std::int64_t> rows) const;
  };

  void take_lengths(const InputSpec& spec, const FileArray& array, std::map<int, std::string>& sources);
  void check_values(const Column& column) const;

  std::vector<Column> columns_;
  std::vector<runtime::Pages> kept_;
  std::int64_t first_ = 0;
  std::int64_t examples_;
  std::int64_t batch_size_;
  Extents lengths_;
};

} // namespace halograd::data
