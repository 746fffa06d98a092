#pragma once

// Operators and layers on integer ids. An id out of range fails the call before any variable has changed.
// docs/guides/sparse.md shows their use.

#include "halograd/step.h"

namespace halograd {

/// The options of `embedding`. Padding is recognised before hashing.
struct EmbeddingOptions {
  std::optional<std::int64_t> padding_id; ///< gives zeros and gets no gradient; it need not be a row
  bool hashed = false;                    ///< ids are any integers, and `hash_ids` picks their rows
};

/// The rows of `table` [rows, width] that `ids` [...] name, as [..., width].
Tensor embedding(const Tensor& ids, const Tensor& table, const EmbeddingOptions& options,
                 Location where = Location::here());

/// How the rows of a bag are pooled. Rows that tie for a maximum share its gradient; PyTorch gives it to the first.
enum class BagMode : std::uint8_t { Sum, Mean, Max };

/// The options of `embedding_bag`.
struct BagOptions {
  BagMode mode = BagMode::Mean;
  Tensor weights; ///< of each id, with a gradient. A mean divides by their sum; `Max` takes none
  std::optional<std::int64_t> padding_id; ///< fills up short bags, and counts for nothing; it need not be a row
  bool hashed = false;                    ///< ids are any integers, and `hash_ids` picks their rows
};

/// Looks up `ids` [..., bag] in `table` [rows, width] and pools each bag's rows, which gives [..., width]. There are no
/// offsets as in PyTorch: fill short bags with `padding_id`. An empty bag gives zeros.
Tensor embedding_bag(const Tensor& ids, const Tensor& table, const BagOptions& options = {},
                     Location where = Location::here());

/// Maps each id to an i32 from 0 to `rows - 1`: the first output of SplitMix64 seeded with the id, without its top bit,
/// modulo `rows`. Trained tables depend on it, so it is the same in every release and on every target.
Tensor hash_ids(const Tensor& ids, std::int64_t rows, Location where = Location::here());

/// The options of `unique`.
struct UniqueOptions {
  /// The most distinct values. More fail the call. Left out, there is room for all elements.
  std::optional<std::int64_t> capacity;
  /// Promises that the elements are from 0 to `limit - 1`. That is checked, and allows a quicker method.
  std::optional<std::int64_t> limit;
};

/// The results of `unique`.
struct Unique {
  Tensor values;  ///< ascending, on an axis whose run-time length is their number
  Tensor inverse; ///< in the argument's shape: each element's position among the values
  Tensor counts;  ///< how many times each value occurs
};

/// The distinct values among all elements of an integer tensor, like `torch.unique` with its inverse and counts.
/// `length(result.values.dim(0))` is their number. As an output of the step, their axis is filled up with zeros.
Unique unique(const Tensor& x, const UniqueOptions& options = {}, Location where = Location::here());

namespace nn {

/// The two lookups as layers. They declare NAME.weight [rows, width], which starts standard normal.
Tensor embedding(Step& step, std::string_view name, const Tensor& ids, std::int64_t rows, std::int64_t width,
                 const EmbeddingOptions& options, Location where = Location::here());
Tensor embedding_bag(Step& step, std::string_view name, const Tensor& ids, std::int64_t rows, std::int64_t width,
                     const BagOptions& options = {}, Location where = Location::here());

/// The options of `nn::shortlist`.
struct ShortlistOptions {
  std::int64_t top = 0; ///< words 0 to `top - 1` are always candidates, so number the words by frequency
  /// The id that fills up sources, targets and the lexicon. Such a target adds nothing to the loss.
  std::optional<std::int64_t> padding_id;
  bool bias = true;
  bool full_evaluation = true; ///< outside training, the loss is over the whole vocabulary
};

/// The results of `nn::shortlist`.
struct Shortlist {
  Tensor words;       ///< the batch's candidates, ascending, on a counted axis
  Tensor targets;     ///< as positions among them, and -1 for padding
  Tensor logits;      ///< of the candidates
  Tensor full_logits; ///< of all words. They cost nothing in an entry point that does not use them
  Tensor loss;        ///< the mean cross-entropy without padding; in training, over the candidates
};

/// An output layer whose softmax covers only the batch's candidate words. Those are padding, the targets, the top
/// words, and the row of `lexicon` [source words, k] for each token of `source`. `hidden` is [..., width], and
/// `targets` is [...]. It declares NAME.weight [vocabulary, width] and NAME.bias.
Shortlist shortlist(Step& step, std::string_view name, const Tensor& hidden, std::int64_t vocabulary,
                    const Tensor& targets, const Tensor& source, const Tensor& lexicon,
                    const ShortlistOptions& options = {}, Location where = Location::here());

} // namespace nn
} // namespace halograd
