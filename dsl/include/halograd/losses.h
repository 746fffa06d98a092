#pragma once

// Losses with PyTorch's definitions. A mean divides by the examples that the call really has. A prediction and its
// target must have the same shape, because broadcasting [n, 1] against [n] would be a silent mistake.

#include <optional>

#include "halograd/tensor.h"

namespace halograd {

/// Whether a loss is the mean of its terms, their sum, or the tensor of all of them.
enum class Reduction : std::uint8_t { Mean, Sum, None };

/// The squared difference, and the absolute difference, of each element.
Tensor mse_loss(const Tensor& prediction, const Tensor& target, Reduction reduction = Reduction::Mean,
                Location where = Location::here());
Tensor l1_loss(const Tensor& prediction, const Tensor& target, Reduction reduction = Reduction::Mean,
               Location where = Location::here());
/// Half the squared difference where that difference is below `delta`, and linear in it beyond.
Tensor huber_loss(const Tensor& prediction, const Tensor& target, double delta = 1,
                  Reduction reduction = Reduction::Mean, Location where = Location::here());

/// The options of `cross_entropy`. Unlike PyTorch it ignores no label by default, so -100 fails the call unless you
/// give `{.ignore_label = -100}`.
struct CrossEntropyOptions {
  std::optional<std::int64_t> ignore_label; ///< counts for nothing, and need not be a class
  double label_smoothing = 0;               ///< from 0 to 1
  Tensor class_weights;                     ///< [classes]
  Reduction reduction = Reduction::Mean;
};

/// The cross-entropy of a softmax of `logits` [..., classes]. The classes are on the last axis, where PyTorch has them
/// on axis 1. `target` holds integer labels [...], or f32 probabilities [..., classes]. A class whose probability or
/// weight is 0 adds nothing, so its logit may be minus infinity. If all labels are ignored, the loss is 0.
Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options = {},
                     Location where = Location::here());

/// The options of the two binary losses.
struct BinaryCrossEntropyOptions {
  std::optional<double> ignore_label; ///< targets of this value, which may be NaN, count for nothing
  double label_smoothing = 0;         ///< moves each target this share of the way to 1/2
  Tensor weights;                     ///< of each element; broadcasts
  double positive_weight = 1;         ///< PyTorch's `pos_weight`, as one number
  Reduction reduction = Reduction::Mean;
};

/// The binary cross-entropy of sigmoid(logits) against targets from 0 to 1.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options = {},
                                        Location where = Location::here());
/// The same from probabilities. Logarithms stop at -100, as in PyTorch.
Tensor binary_cross_entropy(const Tensor& probability, const Tensor& target,
                            const BinaryCrossEntropyOptions& options = {}, Location where = Location::here());

/// The options of `ctc_loss`.
struct CtcOptions {
  Tensor input_lengths;                  ///< integers [batch]; left out, each example has all time steps
  Tensor target_lengths;                 ///< integers [batch], which may be 0; left out, each has all its labels
  std::int64_t blank = 0;                ///< the class that stands for no label
  bool zero_infinity = false;            ///< a target that is too long for its input gives 0, and not infinity
  Reduction reduction = Reduction::Mean; ///< a mean divides each loss by its target's length first
};

/// The connectionist temporal classification loss of `log_probabilities` [batch, time, classes], such as a
/// `log_softmax`, for the integer `targets` [batch, labels]. PyTorch has time first. Whatever lies past an example's
/// lengths is ignored.
Tensor ctc_loss(const Tensor& log_probabilities, const Tensor& targets, const CtcOptions& options = {},
                Location where = Location::here());

} // namespace halograd
