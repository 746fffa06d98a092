#pragma once

// What a scalar, such as a loss, would be if several batches were one. A mean over the labels that count is a ratio of
// two sums over the batch, so each sum is added up over the batches, and the ratio is taken last.

#include "halograd/tensor.h"

namespace halograd::detail {

/// A scalar as a function of parts, each of which can be carried from batch to batch.
struct Pooling {
  struct Part {
    Tensor value;
    bool is_total; ///< it is added up; otherwise it is averaged, with the examples as weights
  };

  std::vector<Part> parts;
  Tensor examples; ///< as a float; 1 if the scalar depends on no batch axis
  /// The scalar, from values for its parts.
  std::function<Tensor(const std::vector<Tensor>&)> combine;

  /// What to add up over the batches: one for each part, and then the examples if any part is averaged.
  std::vector<Tensor> terms() const;
  /// The scalar for all batches, from the totals of `terms`.
  Tensor finish(const std::vector<Tensor>& totals) const;
};

/// With `in_training`, branches that training does not take get no parts.
Pooling pool(const Tensor& scalar, bool in_training = false);

} // namespace halograd::detail
