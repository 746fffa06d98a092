#include "halograd/losses.h"

#include <cmath>

#include "dsl/ops/support.h"
#include "halograd/grad.h"

namespace halograd {
namespace {

/// `weights`, if defined, are what a mean divides by in place of the number of elements.
Tensor reduced(const Tensor& losses, Reduction reduction, const Tensor& weights = {}) {
  if (reduction == Reduction::None) return losses;
  if (reduction == Reduction::Sum) return sum(losses);
  if (!weights.defined()) return mean(losses);
  // A batch in which everything is ignored has loss 0 and no gradient, so that it does not end a run.
  const Tensor whole = sum(weights);
  const Tensor total = whole.type() < losses.type() ? cast(whole, losses.type()) : whole;
  return sum(losses) * select(total == 0, 0.0, 1.0 / total);
}

/// Broadcasting here would turn [n, 1] against [n] into n * n wrong terms.
void require_same_shape(const Tensor& prediction, const Tensor& target) {
  if (capacities(prediction.shape()) != capacities(target.shape()))
    fail_shapes(prediction, target, "prediction and target must have one shape");
}

Tensor error(const Tensor& prediction, const Tensor& target) {
  require_same_shape(prediction, target);
  return to_real(prediction) - target;
}

void check_smoothing(double smoothing) {
  if (!(smoothing >= 0 && smoothing <= 1)) fail(fmt::format("label_smoothing is {}, outside 0 to 1", smoothing));
}

Tensor binary_loss(const Tensor& log_yes, const Tensor& log_no, const Tensor& target,
                   const BinaryCrossEntropyOptions& options) {
  require_same_shape(log_yes, target);
  check_smoothing(options.label_smoothing);
  const Tensor yes = cast(target, real_type(std::max(log_yes.type(), target.type()))) * (1 - options.label_smoothing) +
                     options.label_smoothing / 2;
  Tensor losses = -(multiply_no_nan(options.positive_weight * yes, log_yes) + multiply_no_nan(1 - yes, log_no));
  if (options.weights.defined()) losses = multiply_no_nan(broadcast_to(options.weights, losses.shape()), losses);
  if (!options.ignore_label) return reduced(losses, options.reduction);
  const Tensor counts = std::isnan(*options.ignore_label) ? is_finite(target) : target != *options.ignore_label;
  return reduced(select(counts, losses, 0.0), options.reduction, cast(counts, f32));
}

} // namespace

Tensor mse_loss(const Tensor& prediction, const Tensor& target, Reduction reduction, Location where) {
  const OperatorScope scope("mse_loss", where);
  return reduced(square(error(prediction, target)), reduction);
}

Tensor l1_loss(const Tensor& prediction, const Tensor& target, Reduction reduction, Location where) {
  const OperatorScope scope("l1_loss", where);
  return reduced(abs(error(prediction, target)), reduction);
}

Tensor huber_loss(const Tensor& prediction, const Tensor& target, double delta, Reduction reduction, Location where) {
  const OperatorScope scope("huber_loss", where);
  if (!(delta > 0)) fail(fmt::format("delta is {}, but must be positive", delta));
  const Tensor size = abs(error(prediction, target));
  return reduced(select(size < delta, 0.5 * square(size), delta * (size - 0.5 * delta)), reduction);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options, Location where) {
  const OperatorScope scope("cross_entropy", where);
  const bool soft = is_float(target.type());
  if (logits.rank() == 0 || capacities(target.shape()) != capacities(part(logits.shape(), 0, soft ? 0 : -1)))
    fail_shapes(logits, target, "logits [..., classes] take integer labels [...] or probabilities [..., classes]");
  check_smoothing(options.label_smoothing);
  const Dim classes = logits.dim(-1);
  const bool weighted = options.class_weights.defined();
  const Tensor weights = weighted ? options.class_weights : ones({classes});
  if (capacities(weights.shape()) != capacities({classes})) fail_shapes(logits, weights, "each class needs one weight");

  const double smoothing = options.label_smoothing;
  const auto smoothed = [&](const Tensor& losses) {
    if (smoothing == 0) return losses;
    return (1 - smoothing) * losses - smoothing * mean(multiply_no_nan(weights, log_softmax(logits)), -1);
  };
  if (soft) {
    if (options.ignore_label) fail("ignore_label needs integer labels");
    return reduced(smoothed(-sum(multiply_no_nan(weights * target, log_softmax(logits)), -1)), options.reduction);
  }

  const Shape examples = part(logits.shape(), 0, -1);
  const auto counts = [&](const Indices& at) {
    return options.ignore_label ? target(at) != *options.ignore_label : true;
  };
  const Tensor top = max(stop_gradient(logits), -1);
  const Tensor total = sum(exp(logits - unsqueeze(top, -1)), -1);
  const Tensor weight =
      compute(examples, [&](const Indices& at) { return select(counts(at), weights(target(at)), 0.0); });
  const Tensor picked = compute(examples, [&](const Indices& at) {
    const Expr loss = log(total(at)) - (logits(joined(at, {target(at)})) - top(at));
    return select(counts(at), weighted ? multiply_no_nan(weight(at), loss) : loss, 0.0);
  });
  const Tensor all = smoothed(picked);
  const Tensor losses = compute(examples, [&](const Indices& at) { return select(counts(at), all(at), 0.0); });
  return reduced(losses, options.reduction, weighted || options.ignore_label ? weight : Tensor());
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options, Location where) {
  const OperatorScope scope("binary_cross_entropy_with_logits", where);
  return binary_loss(log_sigmoid(logits), log_sigmoid(-logits), target, options);
}

Tensor binary_cross_entropy(const Tensor& probability, const Tensor& target, const BinaryCrossEntropyOptions& options,
                            Location where) {
  const OperatorScope scope("binary_cross_entropy", where);
  // Bounded as in PyTorch, where a prediction that is certain and wrong still has a gradient to recover by.
  const auto bounded_log = [](const Tensor& p) {
    return custom_gradient(maximum(log(p), -100.0), {p},
                           [&](const Tensor& g) { return std::vector{g / maximum(p, 1e-12)}; });
  };
  return binary_loss(bounded_log(to_real(probability)), bounded_log(1.0 - probability), target, options);
}

} // namespace halograd
