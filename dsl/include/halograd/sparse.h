#pragma once

// Operators and layers on ids. An id out of range stops the step with an error. docs/sparse.md is the manual.

#include "halograd/step.h"

namespace halograd {

struct EmbeddingOptions {
  std::optional<std::int64_t> padding_id; ///< gives zeros and gets no gradient; it need not be a row
  bool hashed = false;                    ///< ids are any integers, and `hash_ids` picks their rows
};

/// Rows of `table`, in the shape of `ids`.
Tensor embedding(const Tensor& ids, const Tensor& table, const EmbeddingOptions& options,
                 Location where = Location::here());

enum class BagMode : std::uint8_t { Sum, Mean, Max };

struct BagOptions {
  BagMode mode = BagMode::Mean;
  Tensor weights;                         ///< of each id. A mean divides by their sum, and a maximum takes none
  std::optional<std::int64_t> padding_id; ///< fills up short bags, and counts for nothing; it need not be a row
  bool hashed = false;
};

/// Pools the rows of each bag, which is the last axis of `ids`. An empty bag gives zeros.
Tensor embedding_bag(const Tensor& ids, const Tensor& table, const BagOptions& options = {},
                     Location where = Location::here());

/// A row from 0 below `rows` for each id, as i32. It is the same in every release and on every target.
Tensor hash_ids(const Tensor& ids, std::int64_t rows, Location where = Location::here());

struct UniqueOptions {
  /// Of the values' axis; more values are an error. Left out, it always suffices.
  std::optional<std::int64_t> capacity;
  /// The elements are ids from 0 below this, which allows a quicker method.
  std::optional<std::int64_t> limit;
};

struct Unique {
  Tensor values;  ///< ascending, on an axis whose run-time length is their number
  Tensor inverse; ///< in the argument's shape: each element's position among the values
  Tensor counts;  ///< how many times each value occurs
};

/// The distinct values among all elements of an integer tensor.
Unique unique(const Tensor& x, const UniqueOptions& options = {}, Location where = Location::here());

namespace nn {

/// These two declare NAME.weight [rows, width], which starts standard normal.
Tensor embedding(Step& step, std::string_view name, const Tensor& ids, std::int64_t rows, std::int64_t width,
                 const EmbeddingOptions& options, Location where = Location::here());
Tensor embedding_bag(Step& step, std::string_view name, const Tensor& ids, std::int64_t rows, std::int64_t width,
                     const BagOptions& options = {}, Location where = Location::here());

struct ShortlistOptions {
  std::int64_t top = 0; ///< words 0 to `top - 1` are always candidates, so number the words by frequency
  /// In sources, targets and the lexicon. Such a target adds nothing to the loss.
  std::optional<std::int64_t> padding_id;
  bool bias = true;
  bool full_evaluation = true; ///< outside training, the loss is over the whole vocabulary
};

struct Shortlist {
  Tensor words;       ///< the batch's candidates, ascending, on a counted axis
  Tensor targets;     ///< as positions among them, and -1 for padding
  Tensor logits;      ///< of the candidates
  Tensor full_logits; ///< of all words. They cost nothing in an entry point that does not use them
  Tensor loss;        ///< the mean cross-entropy
};

/// An output layer with NAME.weight [vocabulary, width] and NAME.bias, whose softmax covers only the batch's
/// candidates: padding, the targets, the top words, and the row of `lexicon` [source words, k] of each source token.
/// `hidden` is [..., width], and `targets` is [...].
Shortlist shortlist(Step& step, std::string_view name, const Tensor& hidden, std::int64_t vocabulary,
                    const Tensor& targets, const Tensor& source, const Tensor& lexicon,
                    const ShortlistOptions& options = {}, Location where = Location::here());

} // namespace nn
} // namespace halograd
