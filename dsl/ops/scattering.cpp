#include "dsl/ops/support.h"

namespace halograd {
namespace {

/// `x`, with `source` added where `position` says along `axis`, for each point of `domain`.
Tensor add_at(const Tensor& x, int axis, Shape domain, const std::function<Expr(const Indices&)>& position,
              const Tensor& source) {
  if (x.type() == boolean || (is_float(source.type()) && !is_float(x.type())))
    fail(fmt::format("{} cannot be added to {}; cast one of them", to_string(source.type()), to_string(x.type())));
  // An axis that both sides share can be divided among threads.
  Shape shape = x.shape();
  for (int i = 0; i < x.rank(); ++i) {
    if (i != axis && domain[i].capacity() == shape[i].capacity())
      shape[i] = domain[i] = shared_dim(domain[i], shape[i]);
  }
  const Tensor base = compute(shape, [&](const Indices& at) { return x(at); });
  const Indices at = ir::open_indices(domain);
  const Expr place = base(with(at, axis, position(at)));
  std::vector<ir::Check> checks;
  ir::guard_reads(place, checks);
  ir::Node node =
      ir::scatter_node(shape, at, place->args, cast(ir::guard_reads(source(at), checks), base.type()), base.node());
  node.checks = std::move(checks);
  return Tensor(ir::make_node(std::move(node)));
}

} // namespace

Tensor index_add(const Tensor& x, int axis, const Tensor& index, const Tensor& source, Location where) {
  const OperatorScope scope("index_add", where);
  require_integers(index, "indices");
  axis = x.axis(axis);
  if (index.rank() != 1) fail(fmt::format("the index has shape {}, and must be a vector", to_string(index.shape())));
  if (capacities(source.shape()) != capacities(with(x.shape(), axis, index.dim(0))))
    fail_shapes(x, source, fmt::format("the source needs a slice for each of the {} indices", index.dim(0).capacity()));
  return add_at(
      x, axis, with(source.shape(), axis, shared_dim(index.dim(0), source.dim(axis))),
      [&](const Indices& at) { return index(at[axis]); }, source);
}

Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& source, Location where) {
  const OperatorScope scope("scatter_add", where);
  require_integers(index, "indices");
  axis = x.axis(axis);
  if (index.rank() != x.rank()) fail_shapes(x, index, "their ranks differ");
  if (source.rank() != x.rank()) fail_shapes(x, source, "their ranks differ");
  for (int i = 0; i < x.rank(); ++i) {
    if (index.dim(i).capacity() > source.dim(i).capacity()) fail_shapes(source, index, "the index is too large");
    if (i != axis && index.dim(i).capacity() > x.dim(i).capacity()) fail_shapes(x, index, "the index is too large");
  }
  return add_at(
      x, axis, index.shape(), [&](const Indices& at) { return index(at); }, source);
}

} // namespace halograd
