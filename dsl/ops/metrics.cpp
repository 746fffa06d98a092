#include "halograd/metrics.h"

#include <cmath>

#include "dsl/ops/support.h"
#include "dsl/step/pooling.h"
#include "halograd/ir/node.h"
#include "halograd/losses.h"

namespace halograd {
namespace {

Tensor live_elements(const Tensor& x) {
  Expr count = 1.0;
  for (const Dim& dim : x.shape()) count = count * cast(dim, f32);
  return full({}, count);
}

/// Orders any score within 0 to 1. Probabilities get nearly all of that range, by their log-odds, so that rare events
/// are told apart as finely as common ones.
Expr rank_of(const Expr& score) {
  constexpr double margin = 0.125;
  const auto squashed = [](const Expr& x) { return select(is_finite(x), x / (abs(x) + 8), sign(x)); };
  const Expr inside = 0.5 + (0.5 - margin) * squashed(log(score) - log1p(-score));
  const Expr outside = select(score < 0, margin + margin * squashed(score), 1 - margin + margin * squashed(score - 1));
  return select(score < 0 || score > 1, outside, inside);
}

/// For each element, the sum of those before it. It goes by blocks, so that the work is not quadratic.
Tensor sums_before(const Tensor& x) {
  constexpr std::int64_t width = 64;
  const std::int64_t length = x.dim(0).capacity();
  const std::int64_t blocks = ir::ceil_div(length, width);
  const Tensor rows = reshape(pad(x, {{0, blocks * width - length}}), {blocks, width});
  const Tensor row_sums = sum(rows, 1);
  const Tensor starts =
      compute({blocks}, [&](Index b) { return sum(blocks, [&](Index c) { return select(c < b, row_sums(c), 0.0); }); });
  const Tensor all = compute(rows.shape(), [&](Index b, Index i) {
    return starts(b) + sum(width, [&](Index j) { return select(j < i, rows(b, j), 0.0); });
  });
  return slice(flatten(all, 0), 0, 0, length);
}

} // namespace

Metric mean_metric(const Tensor& values, Location where) {
  const OperatorScope scope("mean_metric", where);
  if (values.rank() > 0) {
    return {{sum(cast(values, f32)), live_elements(values)},
            [](const std::vector<Tensor>& totals) { return totals[0] / totals[1]; }};
  }
  const detail::Pooling pooling = detail::pool(cast(values, f32));
  return {pooling.terms(), [pooling](const std::vector<Tensor>& totals) { return pooling.finish(totals); }};
}

Tensor accuracy(const Tensor& logits, const Tensor& labels, Location where) {
  const OperatorScope scope("accuracy", where);
  return top_k_accuracy(logits, labels, 1);
}

Tensor top_k_accuracy(const Tensor& logits, const Tensor& labels, int k, Location where) {
  const OperatorScope scope("top_k_accuracy", where);
  require_integers(labels, "labels");
  if (logits.rank() == 0 || capacities(labels.shape()) != capacities(part(logits.shape(), 0, -1)))
    fail_shapes(logits, labels, "logits [..., classes] take labels [...]");
  if (k < 1) fail(fmt::format("k is {}, but must be positive", k));
  const Dim classes = logits.dim(-1);
  const Shape examples = part(logits.shape(), 0, -1);
  // Labels that are no class, such as an ignored one, are left out. The loss reports those that are errors.
  const Tensor counts = labels >= 0 && labels < length(classes);
  const Tensor own = compute(examples, [&](const Indices& at) {
    return logits(joined(at, {minimum(maximum(labels(at), 0), Expr(classes) - 1)}));
  });
  const Tensor ahead = compute(examples, [&](const Indices& at) {
    return sum(classes, [&](Index c) {
      const Expr other = logits(joined(at, {c}));
      return select(c < labels(at), !(other < own(at)), !(other <= own(at)));
    });
  });
  return cast(sum(counts && ahead < k), f32) / maximum(cast(sum(counts), f32), 1.0);
}

Metric normalized_entropy(const Tensor& probability, const Tensor& labels, Location where) {
  const OperatorScope scope("normalized_entropy", where);
  const Tensor counts = labels >= 0 && labels <= 1;
  const auto total = [&](const Tensor& values) { return sum(select(counts, cast(values, f32), 0.0)); };
  const Tensor log_loss = total(binary_cross_entropy(probability, labels, {.reduction = Reduction::None}));
  return {{log_loss, total(labels), total(counts)}, [](const std::vector<Tensor>& totals) {
            const Tensor base_rate = totals[1] / totals[2];
            return totals[0] / totals[2] / binary_cross_entropy(base_rate, base_rate);
          }};
}

Metric auc(const Tensor& probability, const Tensor& labels, int bins, Location where) {
  const OperatorScope scope("auc", where);
  if (capacities(probability.shape()) != capacities(labels.shape()))
    fail_shapes(probability, labels, "they must be equal");
  if (bins < 2 || bins > 65536) fail(fmt::format("{} bins are outside 2 to 65536", bins));
  const Indices at = ir::open_indices(labels.shape());
  const Expr score = cast(probability(at), f32);
  const Expr bin = minimum(maximum(cast(rank_of(score) * bins, i32), 0), bins - 1);
  const Expr row = select(labels(at) > 0.5, 1, select(labels(at) >= 0 && labels(at) <= 0.5, 0, 2));
  const Expr is_number = score == score; // NOLINT(misc-redundant-expression)
  const Tensor histogram(
      ir::make_node(ir::scatter_node({3, bins}, at, {row, bin}, select(is_number || row == 2, 1.0, NAN))));
  return {{histogram}, [](const std::vector<Tensor>& totals) {
            // Labels below zero are the negative class if none is 0, and otherwise they are ignored ones.
            const Tensor zeros = pick(totals[0], 0, 0);
            const Tensor negatives = select(sum(zeros) == 0, pick(totals[0], 0, 2), zeros);
            const Tensor positives = pick(totals[0], 0, 1);
            return sum(positives * (sums_before(negatives) + 0.5 * negatives)) / (sum(positives) * sum(negatives));
          }};
}

} // namespace halograd
