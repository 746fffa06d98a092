#pragma once

// Operators on whole tensors, with NumPy's and PyTorch's meanings. Negative axes count from the end.

#include <optional>

#include "halograd/elementwise.h"

namespace halograd {

/// The axes to reduce: one, or several in braces. None means all.
struct Axes {
  Axes() = default;
  Axes(int axis) : list{axis} {}
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}

  std::vector<int> list;
};

/// Pass as `keep` to leave reduced axes in place, with length 1.
inline constexpr bool keep_dims = true;

Tensor full(const Shape& shape, const Expr& value, Location where = Location::here());
Tensor zeros(const Shape& shape, DType type = f32, Location where = Location::here());
Tensor ones(const Shape& shape, DType type = f32, Location where = Location::here());
/// 0, 1, 2, ... as i32.
Tensor arange(const Dim& length, Location where = Location::here());
/// The axis's run-time length, as an i32 scalar.
Tensor length(const Dim& dim, Location where = Location::here());
/// Adds a last axis that is 1 at each label and 0 elsewhere.
Tensor one_hot(const Tensor& labels, const Dim& classes, Location where = Location::here());

Tensor sum(const Tensor& x, const Axes& axes = {}, bool keep = false, Location where = Location::here());
/// Divides by the run-time length of counted axes.
Tensor mean(const Tensor& x, const Axes& axes = {}, bool keep = false, Location where = Location::here());
/// The biased variance, which divides by the number of elements.
Tensor variance(const Tensor& x, const Axes& axes = {}, bool keep = false, Location where = Location::here());
Tensor max(const Tensor& x, const Axes& axes = {}, bool keep = false, Location where = Location::here());
Tensor min(const Tensor& x, const Axes& axes = {}, bool keep = false, Location where = Location::here());
/// The first position of the maximum, as i32.
Tensor argmax(const Tensor& x, int axis = -1, Location where = Location::here());
Tensor logsumexp(const Tensor& x, int axis = -1, bool keep = false, Location where = Location::here());
Tensor softmax(const Tensor& x, int axis = -1, Location where = Location::here());
Tensor log_softmax(const Tensor& x, int axis = -1, Location where = Location::here());

/// Matrix product of the last two axes. Leading axes broadcast, and either side may be a vector.
Tensor matmul(const Tensor& a, const Tensor& b, Location where = Location::here());
/// `x` [..., in] times `weight` [out, in] transposed, plus `bias` [out] if it is defined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, Location where = Location::here());
/// NumPy's notation, such as "bij,bjk->bik". Without "->" the result has the letters that occur once, sorted.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands, Location where = Location::here());

/// One extent may be -1. The batch axis stays counted if it is kept, or merged with the axes after it.
Tensor reshape(const Tensor& x, const Shape& shape, Location where = Location::here());
/// Merges the axes from `first` to the end.
Tensor flatten(const Tensor& x, int first = 0, Location where = Location::here());
Tensor unsqueeze(const Tensor& x, int axis, Location where = Location::here());
Tensor squeeze(const Tensor& x, int axis, Location where = Location::here());
Tensor permute(const Tensor& x, const std::vector<int>& order, Location where = Location::here());
Tensor transpose(const Tensor& x, int a = -2, int b = -1, Location where = Location::here());
Tensor broadcast_to(const Tensor& x, const Shape& shape, Location where = Location::here());
/// Positions begin, begin + step, ... below end. Negative positions count from the end.
Tensor slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1,
             Location where = Location::here());
/// One position of an axis, which is dropped.
Tensor pick(const Tensor& x, int axis, std::int64_t position, Location where = Location::here());
/// Equal parts along an axis.
std::vector<Tensor> chunk(const Tensor& x, int parts, int axis, Location where = Location::here());
Tensor concat(const std::vector<Tensor>& parts, int axis, Location where = Location::here());
Tensor stack(const std::vector<Tensor>& parts, int axis, Location where = Location::here());

struct Border {
  std::int64_t before = 0;
  std::int64_t after = 0;
};
/// Surrounds the last `borders.size()` axes with `value`. A negative border crops.
Tensor pad(const Tensor& x, const std::vector<Border>& borders, const Expr& value = 0,
           Location where = Location::here());

/// Rows of `table`, in the shape of `ids`. An id out of range stops the step with an error.
Tensor embedding(const Tensor& ids, const Tensor& table, Location where = Location::here());
/// PyTorch's gather: `x` read at `index` along `axis`, and at the same position on the other axes.
Tensor gather(const Tensor& x, int axis, const Tensor& index, Location where = Location::here());
/// For each element, how many of the ascending `boundaries` are below it, as i32.
Tensor bucketize(const Tensor& x, const std::vector<float>& boundaries, Location where = Location::here());
/// (x - mean) / deviation, with one of each for every position of `axis`, or one for all.
Tensor normalize(const Tensor& x, const std::vector<float>& mean, const std::vector<float>& deviation, int axis = 1,
                 Location where = Location::here());

/// Normalises over as many last axes as `weight` has, or the last one. `weight` and `bias` may be undefined.
Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {}, double epsilon = 1e-5,
                  Location where = Location::here());
Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, double epsilon = 1e-6, Location where = Location::here());

struct Standardized {
  Tensor value;    ///< (x - mean) / sqrt(variance + epsilon) * weight + bias
  Tensor mean;     ///< these two keep the reduced axes, with length 1
  Tensor variance; ///< biased
};
/// What batch, layer and instance norm share. `weight` and `bias` broadcast to `x`, and may be undefined.
Standardized standardize(const Tensor& x, const Axes& axes, const Tensor& weight = {}, const Tensor& bias = {},
                         double epsilon = 1e-5, Location where = Location::here());

struct AttentionOptions {
  bool causal = false; ///< query i sees keys 0 to i
  /// Broadcasts to [..., queries, keys]. A bool says which pairs take part; f32 is added to the scores.
  Tensor mask;
  std::optional<double> scale; ///< left out, 1 / sqrt(width)
  /// Applied to the attention weights, for dropout.
  std::function<Tensor(const Tensor&)> on_weights;
};
/// softmax(q k^T * scale) v over the last two axes. A query that sees no key gives zeros.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options = {},
                 Location where = Location::here());

} // namespace halograd
