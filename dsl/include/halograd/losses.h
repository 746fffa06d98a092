#pragma once

// Losses with PyTorch's definitions. A mean divides by the examples that the batch really has.

#include <optional>

#include "halograd/tensor.h"

namespace halograd {

enum class Reduction : std::uint8_t { Mean, Sum, None };

Tensor mse_loss(const Tensor& prediction, const Tensor& target, Reduction reduction = Reduction::Mean,
                Location where = Location::here());
Tensor l1_loss(const Tensor& prediction, const Tensor& target, Reduction reduction = Reduction::Mean,
               Location where = Location::here());
Tensor huber_loss(const Tensor& prediction, const Tensor& target, double delta = 1,
                  Reduction reduction = Reduction::Mean, Location where = Location::here());

struct CrossEntropyOptions {
  std::optional<std::int64_t> ignore_label; ///< counts for nothing, and need not be a class
  double label_smoothing = 0;
  Tensor class_weights;
  Reduction reduction = Reduction::Mean;
};

/// Classes are on the last axis of `logits`. `target` holds integer labels, or f32 probabilities of each class.
Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options = {},
                     Location where = Location::here());

struct BinaryCrossEntropyOptions {
  std::optional<double> ignore_label;
  double label_smoothing = 0; ///< moves each target this share of the way to 1/2
  Tensor weights;             ///< of each element; broadcasts
  double positive_weight = 1;
  Reduction reduction = Reduction::Mean;
};

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options = {},
                                        Location where = Location::here());
/// From probabilities. Logarithms stop at -100.
Tensor binary_cross_entropy(const Tensor& probability, const Tensor& target,
                            const BinaryCrossEntropyOptions& options = {}, Location where = Location::here());

} // namespace halograd
