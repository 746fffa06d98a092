#pragma once

#include <functional>
#include <initializer_list>
#include <span>
#include <utility>

#include "halograd/error.h"
#include "halograd/expr.h"

namespace halograd {

/// A value in a step's graph. It holds no data, and copies are cheap. A parameter or state tensor stands for whatever
/// was last assigned to it when an operator is applied, as in eager code.
class Tensor {
public:
  /// An undefined tensor. Pass `{}` for an optional argument, such as a bias, where PyTorch takes `None`.
  Tensor() = default;
  /// Internal: wraps a node of the IR.
  explicit Tensor(ir::NodePtr node) : node_(std::move(node)) {}

  /// Whether the tensor has a value, and its element type, shape and number of axes.
  bool defined() const { return node_ != nullptr; }
  DType type() const;
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  /// The length of one axis, like PyTorch's `size(axis)`. Negative axes count from the end.
  Dim dim(int axis) const;
  /// `axis` as a number from 0, or an error if there is no such axis.
  int axis(int axis) const;

  /// Reads one element, as in `x(i, 2 * j + k)` or `table(ids(i), j)`. It takes one integer expression for each axis.
  /// A 16-bit float is read as f32.
  Expr operator()(const Indices& at) const;
  template <std::convertible_to<Expr>... At> Expr operator()(const At&... at) const {
    return (*this)(Indices{Expr(at)...});
  }

  /// Internal: the graph node that a use at this moment refers to.
  ir::NodePtr node() const;

private:
  const ir::Node& checked() const;

  ir::NodePtr node_;
};

/// The lengths that a reduction inside `compute` runs over: one, such as `x.dim(1)`, or several, such as `{3, 3}`.
struct Domain {
  Domain(const Dim& dim) : shape{dim} {}
  template <std::integral T> Domain(T extent) : shape{Dim(extent)} {}
  Domain(std::initializer_list<Dim> dims) : shape(dims) {}
  Domain(Shape dims) : shape(std::move(dims)) {}

  Shape shape;
};

namespace detail {

using Body = std::function<Expr(const Indices&)>;

Tensor compute(const Shape& shape, const Body& body, Location where);
Expr reduce(ir::Reducer reducer, const Shape& shape, const Body& body, Location where);
void check_arity(std::size_t parameters, std::size_t axes);

template <std::size_t> using IndexAt = Index;

template <class F, std::size_t... I> Expr call_with(const F& f, const Indices& at, std::index_sequence<I...>) {
  if constexpr (std::invocable<const F&, IndexAt<I>...>) {
    check_arity(sizeof...(I), at.size());
    return f(at[I]...);
  } else {
    static_assert(sizeof...(I) < max_rank, "the body takes one Index for each axis, or one `const Indices&`");
    return call_with(f, at, std::make_index_sequence<sizeof...(I) + 1>());
  }
}

template <class F> Body as_body(const F& f) {
  if constexpr (std::invocable<const F&, const Indices&>) {
    return [&f](const Indices& at) -> Expr { return f(at); };
  } else {
    return [&f](const Indices& at) { return call_with(f, at, std::index_sequence<>()); };
  }
}

} // namespace detail

/// A tensor of this shape whose element at each position is `body(i, j, ...)`. The body takes one `const Index&` for
/// each axis, or one `const Indices&` for any rank, and returns an `Expr`. It runs once, on symbolic indices, to record
/// the formula: `compute({n, m}, [&](const Index& i, const Index& j) { return u(i) * v(j); })`.
template <class F> Tensor compute(const Shape& shape, const F& body, Location where = Location::here()) {
  return detail::compute(shape, detail::as_body(body), where);
}

/// Reductions, for use inside `compute`. The body takes one index for each length in `over`, as in `sum(x.dim(1),
/// [&](const Index& k) { return x(i, k); })`. Elements that tie for a maximum or minimum share its gradient.
template <class F> Expr sum(const Domain& over, const F& body, Location where = Location::here()) {
  return detail::reduce(ir::Reducer::Sum, over.shape, detail::as_body(body), where);
}
template <class F> Expr max(const Domain& over, const F& body, Location where = Location::here()) {
  return detail::reduce(ir::Reducer::Max, over.shape, detail::as_body(body), where);
}
template <class F> Expr min(const Domain& over, const F& body, Location where = Location::here()) {
  return detail::reduce(ir::Reducer::Min, over.shape, detail::as_body(body), where);
}

/// An axis whose run-time length is the integer scalar `count`, which the step computes. A count below 0 or above
/// `capacity` fails the call. For a length that the caller gives, see `Step::axis`.
Dim counted(const Tensor& count, std::int64_t capacity, Location where = Location::here());

/// `x`, under a name by which `halograd inspect` can write it. A layer's result has the layer's name already.
Tensor named(const Tensor& x, std::string_view name, Location where = Location::here());

/// A constant with these row-major values, given as floats or as the bytes of any type. Equal constants are stored
/// once.
Tensor constant(const Shape& shape, const std::vector<float>& values, Location where = Location::here());
Tensor constant(const Shape& shape, DType type, std::span<const std::byte> bytes, Location where = Location::here());

} // namespace halograd
