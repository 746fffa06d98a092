// Operators that read or write at positions which a tensor gives. A position out of range fails the call.

#include "dsl/import/operators/table.h"

namespace halograd::operators {
namespace {

using Place = std::function<Indices(const Indices&)>;

/// Negative positions count from the end.
Expr from_either_end(const Expr& index, const Dim& dim) {
  if (index.type() == f32 || index.type() == boolean) fail("its indices must be integers");
  return select(index < 0, index + Expr(dim), index);
}

Results gathering(const Call& call) {
  const Tensor x = call.input(0);
  const int axis = call.axis(x, 0);
  const auto shape_for = [&](const Shape& own) {
    return joined(joined(first(x.shape(), axis), own), part(x.shape(), axis + 1));
  };
  if (call.value(1).kind == Value::Kind::Empty)
    return Value::empty(shape_for(call.value(1).shape()), call.value(0).type);
  const Tensor ids = call.input(1);
  if (const std::optional<double> only = ids.rank() == 0 ? call.folder.only_value(ids) : std::nullopt) {
    if (!(std::abs(*only) <= max_extent)) fail(fmt::format("its index {} is out of range", *only));
    const bool is_fixed = call.folder.formula(x.dim(axis))->op == ir::Op::Const;
    return pick(is_fixed ? with_full_axis(x, axis) : x, axis, static_cast<std::int64_t>(*only));
  }
  return compute(shape_for(ids.shape()), [&](const Indices& at) {
    const Expr id = from_either_end(ids(first(part(at, axis), ids.rank())), x.dim(axis));
    return x(joined(joined(first(at, axis), {id}), part(at, axis + ids.rank())));
  });
}

Place element_place(const Call& call, const Tensor& x, const Tensor& index) {
  if (index.rank() != x.rank()) fail_shapes(x, index, "their ranks differ");
  return [x, index, axis = call.axis(x, 0)](const Indices& at) {
    return with(at, axis, from_either_end(index(at), x.dim(axis)));
  };
}

/// The last axis of `index` holds positions on the axes of `x` after the first `shared`.
std::pair<Shape, Place> tuple_place(const Tensor& x, const Tensor& index, std::int64_t shared) {
  require_rank(index, 1);
  const std::int64_t named = index.dim(-1).capacity();
  const int outer = index.rank() - 1;
  if (shared < 0 || shared > outer || shared + named > x.rank())
    fail_shapes(x, index, "the indices name too many axes");
  const auto place = [=](const Indices& at) {
    Indices own = first(at, shared);
    for (std::int64_t i = 0; i < named; ++i)
      own.push_back(from_either_end(index(joined(first(at, outer), {i})), x.shape()[shared + i]));
    return joined(own, part(at, outer));
  };
  return {joined(first(index.shape(), outer), part(x.shape(), shared + named)), place};
}

Results gather_elements(const Call& call) {
  const Tensor x = call.input(0);
  const Place place = element_place(call, x, call.input(1));
  return compute(call.input(1).shape(), [&](const Indices& at) { return x(place(at)); });
}

Results gather_tuples(const Call& call) {
  const Tensor x = call.input(0);
  const auto found = tuple_place(x, call.input(1), call.integer("batch_dims", 0));
  return compute(found.first, [&](const Indices& at) { return x(found.second(at)); });
}

/// `start`, with each of `values` added at its place.
Tensor added_at(const Tensor& start, const Place& place, const Tensor& values) {
  const Tensor base = compute(start.shape(), [&](const Indices& at) { return start(at); });
  const Indices at = ir::open_indices(values.shape());
  const Expr target = base(place(at));
  std::vector<ir::Check> checks;
  ir::guard_reads(target, checks);
  ir::Node node = ir::scatter_node(base.shape(), at, target->args, cast(values(at), base.type()), base.node());
  node.checks = std::move(checks);
  return Tensor(ir::make_node(std::move(node)));
}

/// Each element looks through all updates, so this is for small tensors.
Tensor extremes_at(const Tensor& x, const Place& place, const Tensor& updates, ir::Reducer reducer) {
  constexpr double most_work = 1 << 28;
  if (static_cast<double>(element_count(x.shape())) * static_cast<double>(element_count(updates.shape())) > most_work)
    fail("it is too large for a reduction by maximum or minimum");
  return compute(x.shape(), [&](const Indices& at) {
    return detail::reduce(
        reducer, updates.shape(),
        [&](const Indices& update) {
          const Indices target = place(update);
          Expr hits = true;
          for (std::size_t axis = 0; axis < at.size(); ++axis) hits = hits && target[axis] == at[axis];
          return select(hits, ir::make_op(ir::combiner(reducer), x.type(), {x(at), cast(updates(update), x.type())}),
                        x(at));
        },
        {});
  });
}

Tensor scattered(const Tensor& x, const Place& place, const Tensor& updates, const std::string& reduction) {
  if (reduction == "max" || reduction == "min")
    return extremes_at(x, place, updates, reduction == "max" ? ir::Reducer::Max : ir::Reducer::Min);
  const DType wide = size_of(x.type()) == 1 ? i32 : x.type();
  if (reduction == "add") return cast(added_at(cast(x, wide), place, updates), x.type());
  // The format leaves open which of two updates to one place wins. Their mean is right when they are equal.
  const Tensor hits = added_at(zeros(x.shape(), i32), place, ones(updates.shape(), i32));
  const Tensor total = added_at(zeros(x.shape(), wide), place, updates);
  return map("scatter", {x, total, hits}, [&](const std::vector<Expr>& e) {
    return select(e[2] > 0, cast(e[1] / cast(maximum(e[2], 1), wide), x.type()), e[0]);
  });
}

std::string reduction_of(const Call& call) { return call.choice("reduction", {"none", "add", "max", "min"}); }

Results scatter_elements(const Call& call) {
  if (call.value(1).kind == Value::Kind::Empty) return call.value(0);
  const Tensor updates = broadcast_to(call.input(2), call.input(1).shape());
  return scattered(call.input(0), element_place(call, call.input(0), call.input(1)), updates, reduction_of(call));
}

Results scatter_tuples(const Call& call) {
  if (call.value(1).kind == Value::Kind::Empty) return call.value(0);
  const auto [shape, place] = tuple_place(call.input(0), call.input(1), 0);
  return scattered(call.input(0), place, broadcast_to(call.input(2), shape), reduction_of(call));
}

Results scatter_into_cache(const Call& call) {
  const Tensor cache = call.input(0);
  const Tensor update = call.input(1);
  const Tensor starts = call.optional(2);
  const int axis = call.axis(cache, -2);
  if (update.rank() != cache.rank()) fail_shapes(cache, update, "their ranks differ");
  const bool wraps = call.choice("mode", {"linear", "circular"}) == "circular";
  const auto place = [&](const Indices& at) {
    const Expr position = starts.defined() ? starts(at[0]) + at[axis] : at[axis];
    return with(at, axis, wraps ? position % Expr(cache.dim(axis)) : position);
  };
  return scattered(cache, place, update, "none");
}

Results one_hot_of(const Call& call) {
  const Tensor labels = cast(call.input(0), i64);
  const Shape classes = call.shape(1);
  if (classes.size() != 1) fail("its depth must be one number");
  const Tensor values = reshape(call.input(2), {2});
  const int axis = axis_among(call.integer("axis", -1), labels.rank() + 1);
  return compute(inserted(labels.shape(), axis, classes[0]), [&](const Indices& at) {
    return select(from_either_end(labels(without(at, axis)), classes[0]) == at[axis], values(1), values(0));
  });
}

Results reverse_sequences(const Call& call) {
  const Tensor x = call.input(0);
  const Tensor lengths = call.input(1);
  const int batch = axis_among(call.integer("batch_axis", 1), x.rank());
  const int time = axis_among(call.integer("time_axis", 0), x.rank());
  return compute(x.shape(), [&](const Indices& at) {
    return x(with(at, time, select(at[time] < lengths(at[batch]), lengths(at[batch]) - 1 - at[time], at[time])));
  });
}

Results unpool(const Call& call) {
  const Tensor x = call.input(0);
  const Tensor index = call.input(1);
  require_rank(x, 3);
  const std::size_t axes = x.rank() - 2;
  const Numbers size = call.integers("kernel_shape");
  const Numbers strides = call.integers("strides", Numbers(axes, 1));
  const Numbers pads = call.integers("pads", Numbers(2 * axes, 0));
  if (size.size() != axes || strides.size() != axes || pads.size() != 2 * axes)
    fail("its attributes do not fit its input");
  Shape shape = first(x.shape(), 2);
  for (std::size_t i = 0; i < axes; ++i) {
    shape.emplace_back((x.shape()[2 + i].capacity() - 1) * positive(strides[i], "stride") +
                       positive(size[i], "window") + 2 - positive(pads[i] % max_extent + 1, "border") -
                       positive(pads[axes + i] % max_extent + 1, "border"));
  }
  if (call.has(2)) shape = call.shape(2);
  check_shape(shape);
  const Tensor flat = scattered(
      zeros({element_count(shape)}), [&](const Indices& at) { return Indices{index(at)}; }, x, "none");
  return reshape(flat, shape);
}

} // namespace

Rules indexing_rules() {
  return {{"Gather", gathering, {0}},
          {"GatherElements", gather_elements},
          {"GatherND", gather_tuples, {0}},
          {"ScatterElements", scatter_elements},
          {"Scatter", scatter_elements},
          {"ScatterND", scatter_tuples},
          {"TensorScatter", scatter_into_cache},
          {"OneHot", one_hot_of},
          {"ReverseSequence", reverse_sequences},
          {"MaxUnpool", unpool}};
}

} // namespace halograd::operators
