#pragma once

#include "halograd/tensor.h"

namespace halograd {

/// A figure over many batches. Each batch adds `terms` to running totals, and `finish` turns the totals into
/// a scalar. Both are compiled into the step.
struct Metric {
  std::vector<Tensor> terms;
  std::function<Tensor(const std::vector<Tensor>& totals)> finish;
};

/// The mean of all elements of `values` that the step has seen. A scalar, such as a loss, gets the value that it would
/// have on all those batches as one.
Metric mean_metric(const Tensor& values, Location where = Location::here());

/// The share of the batch whose largest logit is the label's. Classes are on the last axis, and labels that are no
/// class are left out.
Tensor accuracy(const Tensor& logits, const Tensor& labels, Location where = Location::here());
/// The share of the batch whose label is among the `k` largest logits. Ties go to the lower class.
Tensor top_k_accuracy(const Tensor& logits, const Tensor& labels, int k, Location where = Location::here());
/// Mean log loss over the entropy of the base rate. Below 1 beats always predicting that rate. Labels outside
/// 0 to 1 are left out.
Metric normalized_entropy(const Tensor& probability, const Tensor& labels, Location where = Location::here());
/// The area under the ROC curve, from `bins` ranges of the log-odds. Pairs in one bin count half. Logits serve as well
/// as probabilities. Labels are 1 and 0, beside which negative ones are left out, or else 1 and -1.
Metric auc(const Tensor& probability, const Tensor& labels, int bins = 8192, Location where = Location::here());

} // namespace halograd
