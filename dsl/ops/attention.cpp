#include <cmath>

#include "dsl/ops/support.h"
#include "halograd/interpreter.h"

namespace halograd {
namespace {

/// Keys or values with a head for each of the queries' heads.
Tensor for_each_head(const Tensor& x, const Tensor& q) {
  if (x.rank() < 3 || q.rank() < 3) return x;
  const std::int64_t heads = x.dim(-3).capacity();
  if (heads == 1 || heads >= q.dim(-3).capacity() || !q.dim(-3).divisible_by(heads)) return x;
  const int axis = x.axis(-3);
  return compute(with(x.shape(), axis, q.dim(-3)),
                 [&](const Indices& at) { return x(with(at, axis, at[axis] / (q.dim(-3).capacity() / heads))); });
}

} // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options, Location where) {
  const OperatorScope scope("attention", where);
  if (q.rank() < 2 || k.rank() < 2 || q.dim(-1).capacity() != k.dim(-1).capacity())
    fail_shapes(q, k, "queries and keys must be [..., positions, width], with one width");
  if (v.rank() < 2 || v.dim(-2).capacity() != k.dim(-2).capacity()) fail_shapes(k, v, "each key needs one value");

  Tensor scores = matmul(q, transpose(for_each_head(k, q))) *
                  options.scale.value_or(1 / std::sqrt(static_cast<double>(q.dim(-1).capacity())));
  if (options.causal) scores = select(arange(k.dim(-2)) <= unsqueeze(arange(q.dim(-2)), 1), scores, -INFINITY);
  Tensor weights;
  if (options.mask.defined()) {
    const Tensor mask = broadcast_to(options.mask, scores.shape());
    scores = is_float(mask.type()) ? scores + mask : select(mask, scores, -INFINITY);
    weights = softmax_or_zeros(scores);
  } else {
    weights = softmax(scores);
  }
  return matmul(options.on_weights ? options.on_weights(weights) : weights, for_each_head(v, q));
}

Tensor rotary_embedding(const Tensor& x, const RotaryOptions& options, Location where) {
  const OperatorScope scope("rotary_embedding", where);
  if (x.rank() < 2 || x.dim(-1).capacity() % 2 != 0)
    fail(fmt::format("shape {} is not [..., positions, width] with an even width", to_string(x.shape())));
  if (!(options.base > 0)) fail(fmt::format("the base is {}, but must be positive", options.base));
  const std::int64_t half = x.dim(-1).capacity() / 2;
  std::vector<double> rates(half);
  for (std::int64_t i = 0; i < half; ++i)
    rates[i] = std::pow(options.base, -static_cast<double>(i) / static_cast<double>(half));
  const DType type = real_type(x.type());
  const Tensor positions = options.positions.defined() ? options.positions : arange(x.dim(-2));
  const Tensor angles = unsqueeze(cast(positions, type), -1) * constant({half}, type, Array::of(type, rates).bytes());
  const int side = options.interleaved ? -1 : -2;
  const Tensor pairs =
      reshape(x, joined(part(x.shape(), 0, -1), options.interleaved ? Shape{half, 2} : Shape{2, half}));
  const Tensor first = pick(pairs, side, 0);
  const Tensor second = pick(pairs, side, 1);
  const Tensor cosine = cos(angles);
  const Tensor sine = sin(angles);
  return reshape(stack({first * cosine - second * sine, second * cosine + first * sine}, side), x.shape());
}

} // namespace halograd
