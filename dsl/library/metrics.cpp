#include "halograd/metrics.h"

#include "dsl/library/support.h"
#include "halograd/ir/node.h"
#include "halograd/losses.h"

namespace halograd {
namespace {

/// The number of examples behind a scalar, or 1 if it depends on no batch.
Tensor examples_behind(const Tensor& x) {
  for (const ir::NodePtr& node : ir::topological_order({x.node()})) {
    if (node->kind == ir::Node::Kind::BatchCount) return cast(Tensor(node), f32);
  }
  return ones({});
}

Tensor live_elements(const Tensor& x) {
  Expr count = 1.0;
  for (const Dim& dim : x.shape()) count = count * cast(dim, f32);
  return full({}, count);
}

} // namespace

Metric mean_metric(const Tensor& values, Location where) {
  const OperatorScope scope("mean_metric", where);
  const Tensor weight = values.rank() == 0 ? examples_behind(values) : live_elements(values);
  const Tensor total = values.rank() == 0 ? values * weight : sum(cast(values, f32));
  return {{total, weight}, [](const std::vector<Tensor>& totals) { return totals[0] / totals[1]; }};
}

Tensor accuracy(const Tensor& logits, const Tensor& labels, Location where) {
  const OperatorScope scope("accuracy", where);
  return top_k_accuracy(logits, labels, 1);
}

Tensor top_k_accuracy(const Tensor& logits, const Tensor& labels, int k, Location where) {
  const OperatorScope scope("top_k_accuracy", where);
  require_integers(labels, "labels");
  if (logits.rank() == 0 || capacities(labels.shape()) != capacities(part(logits.shape(), 0, -1))) {
    fail_shapes(logits, labels, "logits [..., classes] take labels [...]");
  }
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
  return cast(sum(counts && ahead < k), f32) / maximum(sum(counts), 1);
}

Metric normalized_entropy(const Tensor& probability, const Tensor& labels, Location where) {
  const OperatorScope scope("normalized_entropy", where);
  const Tensor log_loss = binary_cross_entropy(probability, labels, {.reduction = Reduction::Sum});
  return {{log_loss, sum(cast(labels, f32)), live_elements(labels)}, [](const std::vector<Tensor>& totals) {
            const Tensor base_rate = totals[1] / totals[2];
            return totals[0] / totals[2] / binary_cross_entropy(base_rate, base_rate);
          }};
}

Metric auc(const Tensor& probability, const Tensor& labels, int bins, Location where) {
  const OperatorScope scope("auc", where);
  if (capacities(probability.shape()) != capacities(labels.shape()))
    fail_shapes(probability, labels, "they must be equal");
  if (bins < 2 || bins > 65536) fail(fmt::format("{} bins are outside 2 to 65536", bins));
  const Tensor bin = minimum(maximum(cast(probability * bins, i32), 0), bins - 1);
  const Indices at = ir::open_indices(bin.shape());
  const Tensor histogram(ir::share(ir::scatter_node({2, bins}, at, {cast(labels(at) > 0.5, i32), bin(at)}, 1.0)));
  return {{histogram}, [](const std::vector<Tensor>& totals) {
            const Tensor negatives = pick(totals[0], 0, 0);
            const Tensor positives = pick(totals[0], 0, 1);
            const Tensor beaten = compute(negatives.shape(), [&](Index b) {
              return sum(negatives.dim(0),
                         [&](Index c) { return negatives(c) * select(c < b, 1.0, select(c == b, 0.5, 0.0)); });
            });
            return sum(positives * beaten) / (sum(positives) * sum(negatives));
          }};
}

} // namespace halograd
