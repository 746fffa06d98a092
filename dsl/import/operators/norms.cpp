// Normalisations and losses.

#include "dsl/import/operators/table.h"
#include "halograd/losses.h"

namespace halograd::operators {
namespace {

Tensor per_channel(const Call& call, int input) {
  require_rank(call.input(0), 2);
  return along(call.input(input), 1, call.input(0).rank());
}

Results batch_normalization(const Call& call) {
  const Tensor x = call.input(0);
  const double epsilon = call.real("epsilon", 1e-5);
  if (call.opset >= 14 ? !call.flag("training_mode") : call.outputs == 1) {
    const Tensor scale = call.input(1) * rsqrt(call.input(4) + epsilon);
    return (x - per_channel(call, 3)) * along(scale, 1, x.rank()) + per_channel(call, 2);
  }
  const Tensor gain = per_channel(call, 1);
  const Standardized batch = standardize(x, without(axes_from(0, x.rank()), 1), gain, per_channel(call, 2), epsilon);
  const double momentum = call.real("momentum", 0.9);
  const auto moved = [&](int input, const Tensor& value) {
    return call.input(input) * momentum + flatten(value) * (1 - momentum);
  };
  return Tensors{batch.value, moved(3, batch.mean), moved(4, batch.variance), flatten(batch.mean),
                 flatten(batch.variance)};
}

Results layer_normalization(const Call& call) {
  const Tensor x = call.input(0);
  const double epsilon = call.real("epsilon", 1e-5);
  const Standardized found =
      standardize(x, axes_from(call.axis(x, -1), x.rank()), call.input(1), call.optional(2), epsilon);
  return Tensors{found.value, found.mean, call.outputs > 2 ? rsqrt(found.variance + epsilon) : Tensor()};
}

Results rms_normalization(const Call& call) {
  const Tensor x = call.input(0);
  return x * rsqrt(mean(square(x), axes_from(call.axis(x, -1), x.rank()), keep_dims) + call.real("epsilon", 1e-5)) *
         call.input(1);
}

/// The tensor that `x` is a reshape of, through any number of reshapes.
Tensor before_reshapes(const Tensor& x) {
  ir::NodePtr node = x.node();
  const auto position = [](const Indices& at, const Shape& shape) {
    return ir::normalize(ir::row_major_position(at, shape));
  };
  while (node->is_map() && node->body->op == ir::Op::Read && node->checks.empty() && !node->custom_gradient &&
         element_count(node->shape) == element_count(node->body->tensor->shape) &&
         ir::same(position(ir::bound_indices(node->shape), node->shape),
                  position(node->body->args, node->body->tensor->shape)))
    node = node->body->tensor;
  return Tensor(node);
}

/// Inputs 1 and 2 have a gain and a bias for each channel, or for each group.
Tensor normalize_groups(const Call& call, const Tensor& x, std::int64_t groups) {
  const auto for_channels = [&](int input) {
    const Tensor given = unsqueeze(flatten(call.input(input)), 1);
    return flatten(
        broadcast_to(given, {given.dim(0), std::max<std::int64_t>(x.dim(1).capacity() / given.dim(0).capacity(), 1)}));
  };
  return group_norm(x, groups, for_channels(1), for_channels(2), call.real("epsilon", 1e-5));
}

Results instance_normalization(const Call& call) {
  const Tensor x = call.input(0);
  require_rank(x, 3);
  // Exporters write a group norm as this, on an image whose groups are reshaped into channels.
  const Tensor image = before_reshapes(x);
  const auto is_fixed = [](const Tensor& t) { return std::ranges::none_of(part(t.shape(), 1), &Dim::is_counted); };
  const std::int64_t groups = x.dim(1).capacity();
  if (image.rank() > x.rank() && image.dim(0) == x.dim(0) && is_fixed(image) && is_fixed(x) &&
      image.dim(1).divisible_by(groups) && element_count(call.input(1).shape()) == groups &&
      element_count(call.input(2).shape()) == groups)
    return reshape(normalize_groups(call, image, groups), x.shape());
  return standardize(x, axes_from(2, x.rank()), per_channel(call, 1), per_channel(call, 2), call.real("epsilon", 1e-5))
      .value;
}

Results group_normalization(const Call& call) {
  require_rank(call.input(0), 2);
  return normalize_groups(call, call.input(0), call.integer("num_groups"));
}

Results unit_length(const Call& call) {
  const Tensor x = call.input(0);
  const Tensor length = vector_norm(x, static_cast<double>(call.integer("p", 2)), call.axis(x, -1), keep_dims);
  return select(length == 0, 0.0, x / length);
}

Results mean_variance_normalization(const Call& call) {
  const Tensor x = call.input(0);
  const Moments found = moments(x, mean_over(axes_among(call.integers("axes", {0, 2, 3}), x.rank())));
  return (x - found.mean) / (sqrt(found.variance) + call.real("epsilon", 1e-9));
}

Results local_response(const Call& call) {
  const Tensor x = call.input(0);
  require_rank(x, 2);
  const std::int64_t size = positive(call.integer("size"), "size");
  const Tensor squares = pad(square(x), with(std::vector<Border>(x.rank() - 1), 0, {(size - 1) / 2, size / 2}));
  const Tensor sums = compute(x.shape(), [&](const Indices& at) {
    return sum(size, [&](const Index& k) { return squares(with(at, 1, at[1] + k)); });
  });
  return x * pow(call.real("bias", 1) + call.real("alpha", 1e-4) / static_cast<double>(size) * sums,
                 -call.real("beta", 0.75));
}

CrossEntropyOptions loss_options(const Call& call) {
  require_rank(call.input(0), 2);
  require_integers(call.input(1), "its labels");
  const std::string reduction = call.choice("reduction", {"mean", "sum", "none"});
  return {.ignore_label = call.has("ignore_index") ? std::optional(call.integer("ignore_index")) : std::nullopt,
          .class_weights = call.optional(2),
          .reduction = reduction == "mean"  ? Reduction::Mean
                       : reduction == "sum" ? Reduction::Sum
                                            : Reduction::None};
}

Results softmax_cross_entropy(const Call& call) {
  const CrossEntropyOptions options = loss_options(call);
  return Tensors{cross_entropy(moved_axis(call.input(0), 1, -1), call.input(1), options),
                 call.outputs > 1 ? log_softmax(call.input(0), 1) : Tensor()};
}

Results negative_log_likelihood(const Call& call) {
  const CrossEntropyOptions options = loss_options(call);
  const Tensor logs = call.input(0);
  const Tensor labels = call.input(1);
  if (capacities(labels.shape()) != capacities(without(logs.shape(), 1)))
    fail_shapes(logs, labels, "each position needs one label");
  const Tensor class_weights = options.class_weights.defined() ? options.class_weights : ones({logs.dim(1)});
  const auto where_counted = [&](const std::function<Expr(const Indices&)>& value) {
    return compute(without(logs.shape(), 1), [&](const Indices& at) {
      return select(options.ignore_label ? labels(at) != *options.ignore_label : Expr(true), value(at), 0.0);
    });
  };
  const Tensor weights = where_counted([&](const Indices& at) { return class_weights(labels(at)); });
  const Tensor losses =
      where_counted([&](const Indices& at) { return -weights(at) * logs(inserted(at, 1, labels(at))); });
  if (options.reduction != Reduction::Mean) return options.reduction == Reduction::Sum ? sum(losses) : losses;
  return sum(losses) * select(sum(weights) == 0, 0.0, 1.0 / sum(weights));
}

} // namespace

Rules norm_rules() {
  return {{"BatchNormalization", batch_normalization, {1, 2}},
          {"LayerNormalization", layer_normalization, {1, 2}},
          {"RMSNormalization", rms_normalization, {1}},
          {"InstanceNormalization", instance_normalization, {1, 2}},
          {"GroupNormalization", group_normalization, {1, 2}},
          {"LpNormalization", unit_length},
          {"MeanVarianceNormalization", mean_variance_normalization},
          {"LRN", local_response},
          {"SoftmaxCrossEntropyLoss", softmax_cross_entropy},
          {"NegativeLogLikelihoodLoss", negative_log_likelihood}};
}

} // namespace halograd::operators
