#pragma once

#include <filesystem>
#include <span>

#include "backends/runtime/memory.h"
#include "halograd/ir/program.h"

namespace halograd::tuning {

/// The examples for one entry point, in memory and in the inputs' own types.
class Dataset {
public:
  /// The arguments of one call.
  struct Batch {
    std::vector<const void*> inputs;
    std::int64_t examples;
  };

  /// A safetensors file with a tensor for each input. Other tensors in it are ignored.
  static Dataset load(const std::filesystem::path& path, const ir::EntryPoint& entry);
  /// Made-up examples that every operator accepts: floats between 0 and 1, and ids within their tables.
  static Dataset invent(const ir::EntryPoint& entry, std::int64_t batches, std::uint64_t seed);

  /// An entry point without a batch axis has one example: all of its inputs.
  std::int64_t examples() const { return examples_; }
  std::int64_t batch_size() const { return batch_size_; }

  /// The examples from `first` on, up to a batch of them, where they lie.
  Batch slice(std::int64_t first) const;
  /// These examples, copied together. The result is valid until the next call.
  Batch gather(std::span<const std::int64_t> rows);
  /// Every full batch; or, if there are too few examples, one that repeats them.
  std::vector<Batch> full_batches();

private:
  struct Column {
    runtime::Pages values;
    std::int64_t row_bytes; ///< 0 for an input without a batch axis
    runtime::Pages gathered;
  };

  Dataset(const ir::EntryPoint& entry, std::int64_t examples);

  std::vector<Column> columns_;
  std::int64_t examples_;
  std::int64_t batch_size_;
};

} // namespace halograd::tuning
