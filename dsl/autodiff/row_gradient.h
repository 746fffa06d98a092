#pragma once

// Gradients of tables, as just the rows that a batch looks up.

#include "dsl/autodiff/derivatives.h"
#include "halograd/tensor.h"

namespace halograd::ir {

/// A gradient is the sum of both parts.
struct SplitGradient {
  Tensor whole;                     ///< undefined if nothing but lookups reaches the tensor
  std::vector<ReadAdjoint> lookups; ///< the reads whose rows come from data
};

/// The gradients of `xs`. Those that are also among `tables` have their lookups set apart, and get nothing from
/// branches that training does not take.
std::vector<SplitGradient> split_gradients(const Tensor& y, const std::vector<Tensor>& xs,
                                           const std::vector<Tensor>& tables);

/// A sparse gradient. Its three tensors have the same counted first axis.
struct RowGradient {
  Tensor rows;   ///< distinct
  Tensor values; ///< each row's summed gradient
  Tensor uses;   ///< how many times each row's id occurs
};

/// Merges the lookups of one table, of which there is at least one.
RowGradient merge_rows(const std::vector<ReadAdjoint>& lookups);

/// The gradient in the table's own shape.
Tensor as_whole(const RowGradient& gradient, const Shape& shape);

} // namespace halograd::ir
