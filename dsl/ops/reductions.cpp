#include <cmath>

#include "dsl/ops/support.h"
#include "halograd/grad.h"
#include "halograd/scan.h"

namespace halograd {

std::vector<bool> chosen_axes(const Tensor& x, const Axes& axes) {
  std::vector<bool> chosen(x.rank(), axes.list.empty());
  for (const int axis : axes.list) {
    if (chosen[x.axis(axis)]) fail(fmt::format("axis {} of shape {} is named twice", axis, to_string(x.shape())));
    chosen[x.axis(axis)] = true;
  }
  return chosen;
}

namespace {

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

Expr element_count_of(const Tensor& x, const Axes& axes) {
  const std::vector<bool> chosen = chosen_axes(x, axes);
  Expr count = 1.0;
  for (int i = 0; i < x.rank(); ++i) count = chosen[i] ? count * cast(x.dim(i), real_type(x.type())) : count;
  return count;
}

/// `x` to a positive power below 1, with a gradient of 0 where `x` is 0.
Tensor root(const Tensor& x, double power) { return select(x == 0, 0.0, pow(x, power)); }

/// What a softmax subtracts so that nothing overflows. It cancels, so it has no gradient.
Tensor largest(const Tensor& x, int axis) { return max(stop_gradient(x), axis, keep_dims); }

/// In terms of the result `y` alone, which is all that the backward pass then has to keep.
Tensor with_softmax_gradient(const Tensor& y, const Tensor& x, int axis) {
  return custom_gradient(y, {x}, [&](const Tensor& g) { return std::vector{y * (g - sum(g * y, axis, keep_dims))}; });
}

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
  return sum(to_real(x), axes, keep) * full({}, 1.0 / element_count_of(x, axes));
}

Averager mean_over(const Axes& axes) {
  return [axes](const Tensor& x) { return mean(x, axes, keep_dims); };
}

// The corrected two-pass method: the second pass also measures the first one's rounding error, and takes it out.
Moments moments(const Tensor& x, const Averager& average) {
  const Tensor rough = average(x);
  const Tensor deviation = x - rough;
  const Tensor error = stop_gradient(average(deviation));
  const Tensor squares = average(square(deviation));
  return {rough + error, squares - stop_gradient(minimum(square(error), squares))};
}

Tensor variance(const Tensor& x, const Axes& axes, bool keep, Location where) {
  const OperatorScope scope("variance", where);
  Tensor kept = moments(x, mean_over(axes)).variance;
  return keep ? kept : sum(kept, axes);
}

Tensor standard_deviation(const Tensor& x, const Axes& axes, bool keep, double correction, Location where) {
  const OperatorScope scope("standard_deviation", where);
  const Expr count = element_count_of(x, axes);
  return root(variance(x, axes, keep) * full({}, count / maximum(count - correction, 0.0)), 0.5);
}

Tensor vector_norm(const Tensor& x, double p, const Axes& axes, bool keep, Location where) {
  const OperatorScope scope("vector_norm", where);
  const Tensor size = abs(to_real(x));
  if (std::isnan(p)) fail("the order is NaN");
  if (std::isinf(p)) return p > 0 ? max(size, axes, keep) : min(size, axes, keep);
  if (p == 0) return sum(cast(x != 0, real_type(x.type())), axes, keep);
  if (p == 1) return sum(size, axes, keep);
  return root(sum(p == 2 ? square(to_real(x)) : p > 0 && p < 1 ? root(size, p) : pow(size, p), axes, keep), 1 / p);
}

Tensor cumsum(const Tensor& x, int axis, Location where) {
  const OperatorScope scope("cumsum", where);
  axis = x.axis(axis);
  const DType type = size_of(x.type()) == 1 ? i32 : x.type();
  const auto add = [](const std::vector<Tensor>& total, const std::vector<Tensor>& term) {
    const Tensor next = total[0] + term[0];
    return Scanned{{next}, {next}};
  };
  return scan({zeros(without(x.shape(), axis), type)}, {cast(x, type)}, add, {.axis = axis}).outputs[0];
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
  return with_softmax_gradient(weights * (1.0 / sum(weights, axis, keep_dims)), x, axis);
}

Tensor softmax_or_zeros(const Tensor& x) {
  const Tensor top = largest(x, -1);
  const Tensor is_blind = top == -INFINITY;
  const Tensor weights = exp(x - select(is_blind, 0.0, top));
  return with_softmax_gradient(weights * (1.0 / select(is_blind, 1.0, sum(weights, -1, keep_dims))), x, -1);
}

Tensor log_softmax(const Tensor& x, int axis, Location where) {
  const OperatorScope scope("log_softmax", where);
  const Tensor top = largest(x, axis);
  const Tensor total =
      sum(map("exp", {x, top}, [](const std::vector<Expr>& e) { return exp(e[0] - e[1]); }), axis, keep_dims);
  return map("log_softmax", {x, top, log(total)}, [](const std::vector<Expr>& e) { return e[0] - e[1] - e[2]; });
}

} // namespace halograd
