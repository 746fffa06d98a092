#pragma once

#include "halograd/tensor.h"

namespace halograd {

/// A figure over many batches, for `Step::metric`. Each batch adds `terms` to running totals, and `finish` turns the
/// totals into a scalar. Both are compiled into the step.
struct Metric {
  std::vector<Tensor> terms;
  std::function<Tensor(const std::vector<Tensor>& totals)> finish;
};

/// The mean of all elements of `values` that the step has seen. A scalar, such as a loss, gets the value that it would
/// have if all those batches were one. `Step::metric` applies this to any plain tensor.
Metric mean_metric(const Tensor& values, Location where = Location::here());

/// The share of the integer `labels` [...] that have the largest of `logits` [..., classes]. Labels that are no class,
/// such as -1, are left out.
Tensor accuracy(const Tensor& logits, const Tensor& labels, Location where = Location::here());
/// The share of the batch whose label is among the `k` largest logits. Ties go to the lower class.
Tensor top_k_accuracy(const Tensor& logits, const Tensor& labels, int k, Location where = Location::here());
/// The mean log loss, divided by the entropy of the share of positive labels. A value below 1 is better than always
/// predicting that share. Labels outside 0 to 1 are left out.
Metric normalized_entropy(const Tensor& probability, const Tensor& labels, Location where = Location::here());
/// The area under the ROC curve, from probabilities or logits. They are counted in `bins` ranges of the log-odds, so
/// rare events are resolved as finely as common ones, and a pair in one bin counts half. Labels are 1 and 0, and
/// negative ones are then left out. Labels of only 1 and -1 also work.
Metric auc(const Tensor& probability, const Tensor& labels, int bins = 8192, Location where = Location::here());

} // namespace halograd
