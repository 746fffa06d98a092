#pragma once

// Operators on whole tensors, with NumPy's and PyTorch's meanings. They are free functions, and a negative axis counts
// from the end. An operator that slices, pads or joins along the batch axis makes the step accept only full batches.
// Along a named axis, operators follow the length of each call.

#include <optional>

#include "halograd/elementwise.h"

namespace halograd {

/// The axes to reduce: one such as `1`, several such as `{2, 3}`, or `{}` for all.
struct Axes {
  Axes() = default;
  Axes(int axis) : list{axis} {}
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}

  std::vector<int> list;
};

/// Pass this as `keep` to leave reduced axes in place with length 1, like PyTorch's `keepdim=True`.
inline constexpr bool keep_dims = true;

// # Making tensors

/// A tensor with the same value everywhere. `full` takes its type from the value, so write `1.0` for f32.
Tensor full(const Shape& shape, const Expr& value, Location where = Location::here());
Tensor zeros(const Shape& shape, DType type = f32, Location where = Location::here());
Tensor ones(const Shape& shape, DType type = f32, Location where = Location::here());
/// The i32 vector 0, 1, ..., length - 1. For another start or step, add to it or multiply it.
Tensor arange(const Dim& length, Location where = Location::here());
/// The axis's run-time length, as an i32 scalar. `length(x.dim(0))` is the number of examples in the call.
Tensor length(const Dim& dim, Location where = Location::here());
/// From integer `labels` [...] to [..., classes], with 1 at each label and 0 elsewhere. The result is f32, where
/// PyTorch's is an integer. A label out of range fails the call.
Tensor one_hot(const Tensor& labels, const Dim& classes, Location where = Location::here());

// # Reductions

/// The sum over `axes`, or over all of them by default. Reduced axes are dropped unless `keep` is set, so for `x` [n,
/// c, h, w], `sum(x, {2, 3})` is [n, c].
Tensor sum(const Tensor& x, const Axes& axes = {}, bool keep = false, Location where = Location::here());
/// The mean, with the arguments of `sum`. On a counted axis, such as the batch, it divides by the run-time length.
Tensor mean(const Tensor& x, const Axes& axes = {}, bool keep = false, Location where = Location::here());
/// The biased variance, which divides by the number of elements. It is `torch.var` with `correction=0`.
Tensor variance(const Tensor& x, const Axes& axes = {}, bool keep = false, Location where = Location::here());
/// The standard deviation, like `torch.std`. It divides by the number of elements less `correction`.
Tensor standard_deviation(const Tensor& x, const Axes& axes = {}, bool keep = false, double correction = 1,
                          Location where = Location::here());
/// sum(|x|^p)^(1 / p), like `torch.linalg.vector_norm`. `p` may be 0 or infinite. The gradient of a norm of 0 is 0.
Tensor vector_norm(const Tensor& x, double p = 2, const Axes& axes = {}, bool keep = false,
                   Location where = Location::here());
/// The running sum along `axis`, in the shape of `x`. Booleans and bytes give i32.
Tensor cumsum(const Tensor& x, int axis, Location where = Location::here());
/// The largest and the smallest element, like `torch.amax` and `torch.amin`. They return no positions, and elements
/// that tie share the gradient.
Tensor max(const Tensor& x, const Axes& axes = {}, bool keep = false, Location where = Location::here());
Tensor min(const Tensor& x, const Axes& axes = {}, bool keep = false, Location where = Location::here());
/// The first position of the maximum along `axis`, as i32. That axis is dropped. The default is the last axis, where
/// PyTorch flattens the tensor.
Tensor argmax(const Tensor& x, int axis = -1, Location where = Location::here());
/// log(sum(exp(x))) along one axis, computed without overflow.
Tensor logsumexp(const Tensor& x, int axis = -1, bool keep = false, Location where = Location::here());
/// Probabilities along `axis`, and their logarithms, in the shape of `x`.
Tensor softmax(const Tensor& x, int axis = -1, Location where = Location::here());
Tensor log_softmax(const Tensor& x, int axis = -1, Location where = Location::here());

// # Order

/// Elements, and the i32 positions that they had.
struct Sorted {
  Tensor values;
  Tensor indices;
};
/// Sorts along `axis`, like `torch.sort` with `stable=True`. NaN counts as larger than any number.
Sorted sort(const Tensor& x, int axis = -1, bool descending = false, Location where = Location::here());
/// The `k` largest elements along `axis`, the largest first, or else the `k` smallest. Of equal ones it takes the
/// first.
Sorted topk(const Tensor& x, std::int64_t k, int axis = -1, bool largest = true, Location where = Location::here());

// # Products

/// The matrix product of `a` [..., m, k] and `b` [..., k, n], which is [..., m, n]. Leading axes broadcast, and either
/// side may be a vector.
Tensor matmul(const Tensor& a, const Tensor& b, Location where = Location::here());
/// `x` [..., in] times the transpose of `weight` [out, in], plus `bias` [out] if it is defined. The result is [...,
/// out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, Location where = Location::here());
/// A sum of products in NumPy's notation, such as `einsum("bij,bjk->bik", {a, b})`. Without "->" the result has the
/// letters that occur once, sorted.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands, Location where = Location::here());

// # Shapes

/// The same elements in row-major order, in another shape. One extent may be -1, as in `reshape(x, {x.dim(0), -1})`.
/// The batch axis keeps its run-time length if it is kept, or merged with the axes after it.
Tensor reshape(const Tensor& x, const Shape& shape, Location where = Location::here());
/// Merges the axes from `first` to the end. `flatten(x, 1)` keeps the batch axis, as `torch.nn.Flatten` does.
Tensor flatten(const Tensor& x, int first = 0, Location where = Location::here());
/// Adds an axis of length 1, which is axis number `axis` of the result.
Tensor unsqueeze(const Tensor& x, int axis, Location where = Location::here());
/// Drops an axis of length 1. Unlike PyTorch's, it fails if the axis is longer.
Tensor squeeze(const Tensor& x, int axis, Location where = Location::here());
/// Reorders the axes: axis i of the result is axis `order[i]` of `x`. `{0, 3, 1, 2}` turns NHWC into NCHW.
Tensor permute(const Tensor& x, const std::vector<int>& order, Location where = Location::here());
/// Swaps the axes `a` and `b`, by default the last two.
Tensor transpose(const Tensor& x, int a = -2, int b = -1, Location where = Location::here());
/// Repeats `x` along new leading axes and along axes of length 1, like PyTorch's `expand` without -1.
Tensor broadcast_to(const Tensor& x, const Shape& shape, Location where = Location::here());
/// Reverses the order along each of `axes`, or along all.
Tensor flip(const Tensor& x, const Axes& axes, Location where = Location::here());
/// Moves the elements `shift` places along `axis`. Those that leave at one end come back at the other.
Tensor roll(const Tensor& x, std::int64_t shift, int axis, Location where = Location::here());

// # Parts

/// Python's `begin:end:step` on one axis, so `slice(x, 1, 2, 5)` is `x[:, 2:5]`. Negative positions count from the end,
/// and positions beyond the axis are clamped, so an `end` of `max_extent` means all the rest. `step` must be positive,
/// and an empty result is an error.
Tensor slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1,
             Location where = Location::here());
/// One position of an axis, which is dropped, like `torch.select`. `pick(x, 1, -1)` is `x[:, -1]`.
Tensor pick(const Tensor& x, int axis, std::int64_t position, Location where = Location::here());
/// Cuts an axis into `parts` equal parts. Unlike PyTorch's, it fails if they cannot be equal.
std::vector<Tensor> chunk(const Tensor& x, int parts, int axis, Location where = Location::here());
/// Joins tensors along an existing axis, like `torch.cat`. Their other axes must agree.
Tensor concat(const std::vector<Tensor>& parts, int axis, Location where = Location::here());
/// Joins tensors of one shape along a new axis, which is axis number `axis` of the result.
Tensor stack(const std::vector<Tensor>& parts, int axis, Location where = Location::here());

/// How many elements `pad` adds at the start and at the end of one axis.
struct Border {
  std::int64_t before = 0;
  std::int64_t after = 0;
};
/// Surrounds the last `borders.size()` axes with `value`. The borders are in the order of the axes, which is the
/// reverse of PyTorch's: for `x` [n, c, h, w], `pad(x, {{1, 2}, {3, 4}})` is [n, c, 1 + h + 2, 3 + w + 4], like
/// `F.pad(x, (3, 4, 1, 2))`. A negative border crops. There is no reflecting or replicating mode.
Tensor pad(const Tensor& x, const std::vector<Border>& borders, const Expr& value = 0,
           Location where = Location::here());

// # Lookups

/// The rows of `table` [rows, width] that the integer `ids` [...] name, as [..., width]. An id out of range fails the
/// call. sparse.h has a form with padding and hashing.
Tensor embedding(const Tensor& ids, const Tensor& table, Location where = Location::here());
/// As `torch.gather`: `x` read at `index` along `axis`, and at the same position on the other axes. `index` has the
/// rank of `x`, and gives the result its shape. An index out of range fails the call.
Tensor gather(const Tensor& x, int axis, const Tensor& index, Location where = Location::here());
/// As `torch.index_add`: `x`, with slice i of `source` added to its slice `index(i)` along `axis`. `index` is a vector,
/// and may repeat a position. The sums have the same order in every run. An index out of range fails the call.
Tensor index_add(const Tensor& x, int axis, const Tensor& index, const Tensor& source,
                 Location where = Location::here());
/// As `torch.scatter_add`: the same for single elements, where `gather` would read them. `index` has the rank of `x`.
Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& source,
                   Location where = Location::here());
/// For each element, how many of the ascending `boundaries` are below it, as i32.
Tensor bucketize(const Tensor& x, const std::vector<float>& boundaries, Location where = Location::here());

// # Normalisation

/// (x - mean) / deviation for fixed numbers, like torchvision's `Normalize` and unlike `F.normalize`. Each list has a
/// number for every position of `axis`, or one for all.
Tensor normalize(const Tensor& x, const std::vector<float>& mean, const std::vector<float>& deviation, int axis = 1,
                 Location where = Location::here());

/// Gives mean 0 and variance 1 over as many last axes as `weight` has, or over the last one if it is undefined. It then
/// multiplies by `weight` and adds `bias`, where they are defined.
Tensor layer_norm(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {}, double epsilon = 1e-5,
                  Location where = Location::here());
/// x / sqrt(mean(x * x) + epsilon) * weight, over the same axes as `layer_norm`. PyTorch's default epsilon is 1.19e-7.
Tensor rms_norm(const Tensor& x, const Tensor& weight = {}, double epsilon = 1e-6, Location where = Location::here());

/// Gives mean 0 and variance 1 in each of `groups` groups of the channels of `x` [batch, channels, ...]. `weight` and
/// `bias` are [channels], or undefined.
Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& weight = {}, const Tensor& bias = {},
                  double epsilon = 1e-5, Location where = Location::here());

/// The results of `standardize`.
struct Standardized {
  Tensor value;    ///< (x - mean) / sqrt(variance + epsilon) * weight + bias
  Tensor mean;     ///< keeps the reduced axes, with length 1
  Tensor variance; ///< biased, in the shape of the mean
};
/// Gives mean 0 and variance 1 over any `axes`, from which batch, group and instance norms can be made. `weight` and
/// `bias` broadcast to `x`, and may be undefined.
Standardized standardize(const Tensor& x, const Axes& axes, const Tensor& weight = {}, const Tensor& bias = {},
                         double epsilon = 1e-5, Location where = Location::here());

// # Attention

/// The options of `attention`.
struct AttentionOptions {
  bool causal = false; ///< query i sees keys 0 to i
  /// Broadcasts to [..., queries, keys]. A bool says which pairs take part; f32 is added to the scores.
  Tensor mask;
  std::optional<double> scale; ///< left out, 1 / sqrt(width)
  /// Applied to the attention weights, for dropout.
  std::function<Tensor(const Tensor&)> on_weights;
};
/// softmax(q k^T * scale) v, like `F.scaled_dot_product_attention`. `q` is [..., queries, width], `k` is [..., keys,
/// width] and `v` is [..., keys, out]. The result is [..., queries, out]. Heads are a leading axis. A query that sees
/// no key gives zeros. For grouped queries, `k` and `v` have fewer heads on axis -3, and neighbouring heads of `q`
/// share one.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options = {},
                 Location where = Location::here());

/// The options of `rotary_embedding`.
struct RotaryOptions {
  Tensor positions;    ///< broadcasts to [..., positions]; left out, 0, 1, 2 and so on
  double base = 10000; ///< pair i turns by position / base^(2 i / width)
  bool interleaved =
      false; ///< pairs are neighbours, as in GPT-J, and not i and i + width / 2, as in Llama's checkpoints
};
/// Turns pairs of features of `x` [..., positions, width] by angles that grow with the position. Apply it to the
/// queries and the keys.
Tensor rotary_embedding(const Tensor& x, const RotaryOptions& options = {}, Location where = Location::here());

} // namespace halograd
