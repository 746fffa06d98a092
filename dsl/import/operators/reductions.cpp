// Operators that work along whole axes.

#include "dsl/import/operators/table.h"
#include "halograd/scan.h"

#include <cmath>

namespace halograd::operators {
namespace {

using Reduce = std::function<Tensor(const Tensor&, const Axes&, bool keep)>;
using Combine = std::function<Tensor(const Tensor& total, const Tensor& term)>;

/// With no axis to reduce, each element is still squared, or whatever else `reduce` does.
Rule reduction(std::string_view name, const Reduce& reduce) {
  return {name, [reduce](const Call& call) {
            const Tensor x = call.input(0);
            const Numbers listed = call.numbers(1, "axes");
            const bool has_none = x.rank() == 0 || (listed.empty() && call.flag("noop_with_empty_axes"));
            if (has_none) return cast(reduce(unsqueeze(x, 0), 0, false), x.type());
            const std::vector<int> axes = listed.empty() ? axes_from(0, x.rank()) : axes_among(listed, x.rank());
            return cast(reduce(x, axes, call.flag("keepdims", true)), x.type());
          }};
}

/// The running results of `combine` along an axis. A short one is written out, so that shapes can be computed with it.
Tensor running(const Tensor& x, int axis, const Expr& neutral, const Combine& combine, bool reverse, bool exclusive) {
  constexpr std::int64_t most_unrolled = 8;
  Tensor total = cast(full(without(x.shape(), axis), neutral), x.type());
  const std::int64_t steps = x.dim(axis).capacity();
  if (steps > most_unrolled || x.dim(axis).is_counted()) {
    const auto advance = [&](const Tensors& before, const Tensors& term) {
      const Tensor next = combine(before[0], term[0]);
      return Scanned{{next}, {exclusive ? before[0] : next}};
    };
    return scan({total}, {x}, advance, {.axis = axis, .reverse = reverse}).outputs[0];
  }
  Tensors totals(steps);
  for (std::int64_t turn = 0; turn < steps; ++turn) {
    const std::int64_t i = reverse ? steps - 1 - turn : turn;
    const Tensor before = std::exchange(total, combine(total, pick(x, axis, i)));
    totals[i] = exclusive ? before : total;
  }
  return stack(totals, axis);
}

Tensor times(const Tensor& a, const Tensor& b) { return a * b; }

Rule cumulative(std::string_view name, int neutral, const Combine& combine) {
  return {name, [=](const Call& call) {
            const Tensor x = call.input(0);
            return running(x, axis_among(call.number(1), x.rank()), neutral, combine, call.flag("reverse"),
                           call.flag("exclusive"));
          }};
}

Tensor product_over(Tensor x, const Axes& axes, bool keep) {
  for (const int axis : axes.list) x = unsqueeze(pick(running(x, axis, 1, times, false, false), axis, -1), axis);
  return keep ? x : max(x, axes);
}

Tensor log_sum_exp(const Tensor& x, const Axes& axes, bool keep) {
  const Tensor top = max(stop_gradient(cast(x, f32)), axes, keep_dims);
  const Tensor shift = select(is_finite(top), top, 0.0);
  const Tensor result = log(sum(exp(x - shift), axes, keep_dims)) + shift;
  return keep ? result : sum(result, axes);
}

Tensor log_add_exp(const Tensor& a, const Tensor& b) {
  const Tensor top = stop_gradient(maximum(a, b));
  return select(is_finite(top), top + log(exp(a - top) + exp(b - top)), top);
}

Rule extreme_position(std::string_view name, bool is_largest) {
  return {name, [is_largest](const Call& call) {
            Tensor x = call.input(0);
            const int axis = call.axis(x, 0);
            if (!is_largest) x = x.type() == f32 ? -x : ~x;
            const Tensor found = call.flag("select_last_index") ? length(x.dim(axis)) - 1 - argmax(flip(x, axis), axis)
                                                                : argmax(x, axis);
            return cast(call.flag("keepdims", true) ? unsqueeze(found, axis) : found, i64);
          }};
}

/// Before opset 13 these take all axes from theirs on as one.
Rule over_classes(std::string_view name, const std::function<Tensor(const Tensor&, int)>& f) {
  return {name, [f](const Call& call) {
            const Tensor x = call.input(0);
            const int axis = call.axis(x, call.opset < 13 ? 1 : -1);
            if (call.opset >= 13 || axis == x.rank() - 1) return f(x, axis);
            return reshaped(call.folder, f(reshaped(call.folder, x, joined(first(x.shape(), axis), {-1})), axis),
                            x.shape());
          }};
}

Tensor hardmax(const Tensor& x, int axis) { return moved_axis(one_hot(argmax(x, axis), x.dim(axis)), -1, axis); }

Results top_k(const Call& call) {
  const Tensor x = call.input(0);
  const Sorted found = topk(x, call.number(1), call.axis(x, -1), call.flag("largest", true));
  return Tensors{found.values, cast(found.indices, i64)};
}

} // namespace

Rules reduction_rules() {
  using X = const Tensor&;
  using A = const Axes&;
  return {
      reduction("ReduceSum", [](X x, A axes, bool keep) { return sum(x, axes, keep); }),
      reduction("ReduceMean",
                [](X x, A axes, bool keep) {
                  return x.type() == f32 ? mean(x, axes, keep)
                                         : cast(sum(x, axes, keep), f32) / sum(ones(x.shape()), axes, keep);
                }),
      reduction("ReduceMax", [](X x, A axes, bool keep) { return max(x, axes, keep); }),
      reduction("ReduceMin", [](X x, A axes, bool keep) { return min(x, axes, keep); }),
      reduction("ReduceL1", [](X x, A axes, bool keep) { return sum(abs(x), axes, keep); }),
      reduction("ReduceL2", [](X x, A axes, bool keep) { return vector_norm(x, 2, axes, keep); }),
      reduction("ReduceSumSquare", [](X x, A axes, bool keep) { return sum(square(x), axes, keep); }),
      reduction("ReduceLogSum", [](X x, A axes, bool keep) { return log(sum(x, axes, keep)); }),
      reduction("ReduceLogSumExp", log_sum_exp),
      reduction("ReduceProd", product_over),
      cumulative("CumSum", 0, [](X a, X b) { return a + b; }),
      cumulative("CumProd", 1, times),
      {"LogCumSumExp",
       [](const Call& c) { return running(c.input(0), c.axis(c.input(0), 0), -INFINITY, log_add_exp, false, false); }},
      extreme_position("ArgMax", true),
      extreme_position("ArgMin", false),
      over_classes("Softmax", [](X x, int axis) { return softmax(x, axis); }),
      over_classes("LogSoftmax", [](X x, int axis) { return log_softmax(x, axis); }),
      over_classes("Hardmax", hardmax),
      {"TopK", top_k},
  };
}

} // namespace halograd::operators
