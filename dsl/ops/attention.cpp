#include <cmath>

#include "dsl/ops/support.h"

namespace halograd {

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options, Location where) {
  const OperatorScope scope("attention", where);
  if (q.rank() < 2 || k.rank() < 2 || q.dim(-1).capacity() != k.dim(-1).capacity())
    fail_shapes(q, k, "queries and keys must be [..., positions, width], with one width");
  if (v.rank() < 2 || v.dim(-2).capacity() != k.dim(-2).capacity()) fail_shapes(k, v, "each key needs one value");

  Tensor scores =
      matmul(q, transpose(k)) * options.scale.value_or(1 / std::sqrt(static_cast<double>(q.dim(-1).capacity())));
  if (options.causal) scores = select(arange(k.dim(-2)) <= unsqueeze(arange(q.dim(-2)), 1), scores, -INFINITY);
  Tensor weights;
  if (options.mask.defined()) {
    const Tensor mask = broadcast_to(options.mask, scores.shape());
    scores = mask.type() == f32 ? scores + mask : select(mask, scores, -INFINITY);
    const Tensor blind = max(stop_gradient(scores), -1, keep_dims) == -INFINITY;
    weights = select(blind, 0.0, softmax(select(blind, 0.0, scores)));
  } else {
    weights = softmax(scores);
  }
  return matmul(options.on_weights ? options.on_weights(weights) : weights, v);
}

} // namespace halograd
