#include "dsl/ops/support.h"
#include "halograd/grad.h"

namespace halograd {
namespace {

std::vector<bool> chosen_axes(const Tensor& x, const Axes& axes) {
  std::vector<bool> chosen(x.rank(), axes.list.empty());
  for (const int axis : axes.list) {
    if (chosen[x.axis(axis)]) fail(fmt::format("axis {} of shape {} is named twice", axis, to_string(x.shape())));
    chosen[x.axis(axis)] = true;
  }
  return chosen;
}

Tensor reduce(ir::Reducer reducer, const Tensor& x, const Axes& axes, bool keep, Location where) {
  const OperatorScope scope(ir::to_string(reducer), where);
  const std::vector<bool> chosen = chosen_axes(x, axes);
  Shape kept;
  Shape reduced;
  for (int i = 0; i < x.rank(); ++i) {
    (chosen[i] ? reduced : kept).push_back(x.dim(i));
    if (chosen[i] && keep) kept.emplace_back(1);
  }
  return compute(kept, [&](const Indices& outer) {
    const auto element = [&](const Indices& inner) {
      Indices at;
      auto next_inner = inner.begin();
      auto next_outer = outer.begin();
      for (int i = 0; i < x.rank(); ++i) {
        at.push_back(chosen[i] ? *next_inner++ : *next_outer);
        if (!chosen[i] || keep) ++next_outer;
      }
      return x(at);
    };
    return detail::reduce(reducer, reduced, element, where);
  });
}

/// What a softmax subtracts so that nothing overflows. It cancels, so it has no gradient.
Tensor largest(const Tensor& x, int axis) { return max(stop_gradient(x), axis, keep_dims); }

} // namespace

Tensor sum(const Tensor& x, const Axes& axes, bool keep, Location where) {
  return reduce(ir::Reducer::Sum, x, axes, keep, where);
}

Tensor max(const Tensor& x, const Axes& axes, bool keep, Location where) {
  return reduce(ir::Reducer::Max, x, axes, keep, where);
}

Tensor min(const Tensor& x, const Axes& axes, bool keep, Location where) {
  return reduce(ir::Reducer::Min, x, axes, keep, where);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keep, Location where) {
  const OperatorScope scope("mean", where);
  const std::vector<bool> chosen = chosen_axes(x, axes);
  Expr count = 1.0;
  for (int i = 0; i < x.rank(); ++i) count = chosen[i] ? count * cast(x.dim(i), f32) : count;
  return sum(cast(x, f32), axes, keep) * full({}, 1.0 / count);
}

// The corrected two-pass method: the second pass also measures the first one's rounding error, and takes it out.
Moments moments(const Tensor& x, const Axes& axes) {
  const Tensor rough = mean(x, axes, keep_dims);
  const Tensor deviation = x - rough;
  const Tensor error = stop_gradient(mean(deviation, axes, keep_dims));
  const Tensor squares = mean(square(deviation), axes, keep_dims);
  return {rough + error, squares - stop_gradient(minimum(square(error), squares))};
}

Tensor variance(const Tensor& x, const Axes& axes, bool keep, Location where) {
  const OperatorScope scope("variance", where);
  Tensor kept = moments(x, axes).variance;
  return keep ? kept : sum(kept, axes);
}

Tensor argmax(const Tensor& x, int axis, Location where) {
  const OperatorScope scope("argmax", where);
  axis = x.axis(axis);
  const Tensor top = max(x, axis);
  return compute(top.shape(), [&](const Indices& at) {
    return min(x.dim(axis), [&](Index k) {
      const Expr value = x(inserted(at, axis, k));
      const Expr is_nan = value != value; // NOLINT(misc-redundant-expression)
      return select(value == top(at) || is_nan, k, Expr(x.dim(axis)) - 1);
    });
  });
}

Tensor logsumexp(const Tensor& x, int axis, bool keep, Location where) {
  const OperatorScope scope("logsumexp", where);
  const Tensor top = largest(x, axis);
  const Tensor shift = select(is_finite(top), top, 0.0);
  const Tensor result = log(sum(exp(x - shift), axis, keep_dims)) + shift;
  return keep ? result : squeeze(result, axis);
}

Tensor softmax(const Tensor& x, int axis, Location where) {
  const OperatorScope scope("softmax", where);
  const Tensor weights = exp(x - largest(x, axis));
  const Tensor y = weights * (1.0 / sum(weights, axis, keep_dims));
  // In terms of the result alone, which is all that the backward pass then has to keep.
  return custom_gradient(y, {x}, [&](const Tensor& g) { return std::vector{y * (g - sum(g * y, axis, keep_dims))}; });
}

Tensor log_softmax(const Tensor& x, int axis, Location where) {
  const OperatorScope scope("log_softmax", where);
  const Tensor top = largest(x, axis);
  const Tensor total =
      sum(map("exp", {x, top}, [](const std::vector<Expr>& e) { return exp(e[0] - e[1]); }), axis, keep_dims);
  return map("log_softmax", {x, top, log(total)}, [](const std::vector<Expr>& e) { return e[0] - e[1] - e[2]; });
}

} // namespace halograd
