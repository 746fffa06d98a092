#pragma once

// Helpers that the library's operators share.

#include "dsl/ir/support.h"
#include "halograd/ops.h"

namespace halograd {

class Step;

/// The error for two operands whose shapes do not go together.
[[noreturn]] inline void fail_shapes(const Tensor& a, const Tensor& b, std::string_view need) {
  fail(fmt::format("shapes {} and {} do not match: {}", to_string(a.shape()), to_string(b.shape()), need));
}

inline void require_integers(const Tensor& x, std::string_view what) {
  if (is_float(x.type())) fail(fmt::format("{} must be integers, not {}", what, to_string(x.type())));
}

/// `x` with a fixed length on `axis`, for operators that would otherwise take the rows past a run-time length
/// for zeros. The result carries a check that the axis is full.
Tensor with_full_axis(const Tensor& x, int axis);

/// The same, unless the axis is a named one, whose length the operator follows.
Tensor with_named_or_full_axis(const Tensor& x, int axis);

/// For each axis of `x`, whether it is among `axes`. None stands for all.
std::vector<bool> chosen_axes(const Tensor& x, const Axes& axes);

/// The integer `lengths` [batch] of the sequences along `steps`, as i32. One below `least`, or beyond that axis, fails
/// the call.
Tensor checked_lengths(const Tensor& lengths, const Dim& batch, const Dim& steps, std::int64_t least);

/// A layer's result, named after the current scope.
Tensor as_layer(const Step& step, const Tensor& result);

/// `x`, with a check that holds wherever it is used.
Tensor with_check(const Tensor& x, ir::Check check);

/// The step numbers of the loops whose bodies this thread is recording, outermost first.
const std::vector<Tensor>& open_loop_steps();

/// A softmax over the last axis that gives zeros for a row of nothing but minus infinity.
Tensor softmax_or_zeros(const Tensor& x);

struct Moments {
  Tensor mean;
  Tensor variance; ///< biased
};
/// Takes means of a tensor, in a shape that broadcasts to the tensor's.
using Averager = std::function<Tensor(const Tensor&)>;
/// Equal elements give exactly their own value as the mean.
Moments moments(const Tensor& x, const Averager& average);
Averager mean_over(const Axes& axes);

/// At each position, the largest `element` over the taps. The whole gradient goes to the first such tap.
Tensor window_maxima(const Shape& shape, const Shape& taps,
                     const std::function<Expr(const Indices& at, const Indices& tap)>& element);

/// A sparse matrix: for each output, the inputs that it takes and their weights.
using Taps = std::vector<std::vector<std::pair<std::int32_t, float>>>;
/// Multiplies one axis of `x` by it.
Tensor resample(Tensor x, int axis, const Taps& taps);

/// The increment of SplitMix64.
inline constexpr std::uint64_t golden_gamma = 0x9E3779B97F4A7C15U;

/// The finaliser of SplitMix64. Masks make the shifts logical.
inline Expr mix64(Expr x) {
  const auto folded = [](const Expr& v, int bits) { return v ^ ((v >> bits) & (UINT64_MAX >> bits)); };
  x = folded(x, 30) * 0xBF58476D1CE4E5B9U;
  x = folded(x, 27) * 0x94D049BB133111EBU;
  return folded(x, 31);
}

/// Of two axes of equal capacity, the counted one. Of two such, one that the caller gives goes before a computed one,
/// since an output can have its length.
inline Dim shared_dim(const Dim& a, const Dim& b) {
  return !a.is_counted() || (b.is_counted() && b.count()->is_leaf() && !a.count()->is_leaf()) ? b : a;
}

} // namespace halograd
