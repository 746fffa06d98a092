#pragma once

#include "halograd/tensor.h"

namespace halograd {

/// A figure over many batches. Each batch adds `terms` to running totals, and `finish` turns the totals into
/// a scalar. Both are compiled into the step.
struct Metric {
  std::vector<Tensor> terms;
  std::function<Tensor(const std::vector<Tensor>& totals)> finish;
};

/// The mean of all elements of `values` that the step has seen. A scalar counts once for each example.
Metric mean_metric(const Tensor& values, Location where = Location::here());

/// The share of the batch whose largest logit is the label's. Classes are on the last axis.
Tensor accuracy(const Tensor& logits, const Tensor& labels, Location where = Location::here());
/// The share of the batch whose label is among the `k` largest logits. Ties go to the lower class.
Tensor top_k_accuracy(const Tensor& logits, const Tensor& labels, int k, Location where = Location::here());
/// Mean log loss over the entropy of the base rate. Below 1 beats always predicting that rate.
Metric normalized_entropy(const Tensor& probability, const Tensor& labels, Location where = Location::here());
/// The area under the ROC curve, from `bins` equal ranges of probability. Pairs in one bin count half.
Metric auc(const Tensor& probability, const Tensor& labels, int bins = 1024, Location where = Location::here());

} // namespace halograd
