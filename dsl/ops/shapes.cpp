// Operators that make or rearrange tensors.

#include <algorithm>
#include <numeric>

#include "dsl/ops/support.h"

namespace halograd {
namespace {

/// The position of a new axis, which may be one past the last.
int new_axis(const Tensor& x, int axis) {
  if (axis < -x.rank() - 1 || axis > x.rank())
    fail(fmt::format("shape {} has no place {} for a new axis", to_string(x.shape()), axis));
  return axis < 0 ? axis + x.rank() + 1 : axis;
}

Dim product_of(const Shape& axes) { return std::accumulate(axes.begin(), axes.end(), Dim(1), std::multiplies()); }

/// The axis of this capacity that takes what `others` leave of `shape`. It follows the named axes that are left.
Dim leftover(Shape shape, const Shape& others, std::int64_t capacity) {
  Shape divisors;
  for (const Dim& dim : others) {
    const bool is_batch_size =
        &dim == others.data() && !shape.empty() && ir::is_batch(shape[0]) && dim == shape[0].capacity();
    const auto same = is_batch_size ? shape.begin() : std::ranges::find(shape, dim);
    same != shape.end() ? void(shape.erase(same)) : divisors.push_back(dim);
  }
  const auto is_otherwise_counted = [](const Dim& dim) { return dim.is_counted() && !ir::is_named(dim); };
  if (std::ranges::none_of(shape, ir::is_named) || std::ranges::any_of(joined(shape, divisors), is_otherwise_counted))
    return capacity;
  const Dim all = product_of(shape);
  const Dim divisor = product_of(divisors);
  return divisor.is_counted() ? ir::derived_dim(Expr(all) / divisor, capacity) : all / divisor.capacity();
}

/// `shape` with its -1 worked out.
Shape completed(const Tensor& x, Shape shape) {
  const Shape written = shape;
  const auto open = std::find(shape.begin(), shape.end(), Dim(-1));
  if (open != shape.end()) *open = 1;
  check_shape(shape);
  if (open != shape.end()) *open = std::max<std::int64_t>(element_count(x.shape()) / element_count(shape), 1);
  if (element_count(shape) != element_count(x.shape())) {
    fail(fmt::format("shapes {} and {} do not hold the same number of elements", to_string(x.shape()),
                     to_string(written)));
  }
  if (open != shape.end())
    *open = leftover(x.shape(), without(shape, static_cast<int>(open - shape.begin())), open->capacity());
  return shape;
}

bool has_inner_named(const Shape& axes) { return !axes.empty() && std::ranges::any_of(part(axes, 1), ir::is_named); }

/// Like `compute`, for an operator whose own indices need no checks.
Tensor rearranged(const Shape& shape, const std::function<Expr(Indices)>& element) {
  check_shape(shape);
  return Tensor(ir::make_map(shape, [&](const Indices& at) { return ir::normalize(element(at)); }));
}

/// Makes one axis of those from `begin` up to `end`. With a named axis inside, the live elements are moved together.
Tensor merge_axes(Tensor x, int begin, int end) {
  if (const Shape axes = first(part(x.shape(), begin), end - begin); has_inner_named(axes)) {
    return rearranged(joined(joined(first(x.shape(), begin), {product_of(axes)}), part(x.shape(), end)),
                      [&](Indices at) {
                        for (int i = end - 1; i > begin; --i)
                          at = inserted(with(at, begin, at[begin] % x.dim(i)), begin, at[begin] / x.dim(i));
                        return x(at);
                      });
  }
  Dim merged = 1;
  for (int i = begin; i < end; ++i) {
    if (merged != 1) x = with_full_axis(x, i);
    merged = merged == 1 ? x.dim(i) : merged.times(x.dim(i).capacity());
  }
  const Shape shape = joined(joined(first(x.shape(), begin), {merged}), part(x.shape(), end));
  return compute(shape, [&](const Indices& at) {
    const Indices digits = ir::row_major_indices(at[begin], first(part(x.shape(), begin), end - begin));
    return x(joined(joined(first(at, begin), digits), part(at, begin + 1)));
  });
}

Tensor split_into_named(const Tensor& x, int axis, Shape parts) {
  if (!parts[0].is_counted())
    parts[0] = ir::derived_dim(Expr(x.dim(axis)) / product_of(part(parts, 1)), parts[0].capacity());
  const Tensor result =
      rearranged(joined(joined(first(x.shape(), axis), parts), part(x.shape(), axis + 1)), [&](Indices at) {
        for (const Dim& dim : part(parts, 1)) at = without(with(at, axis, at[axis] * dim + at[axis + 1]), axis + 1);
        return x(at);
      });
  return with_check(result,
                    ir::equal_length_check("the number of elements in the new axes", product_of(parts), x.dim(axis)));
}

Tensor split_axis(Tensor x, int axis, Shape parts) {
  if (has_inner_named(parts) || (!parts.empty() && ir::is_named(parts[0]) && product_of(parts) != x.dim(axis)))
    return split_into_named(x, axis, parts);
  const std::int64_t inner = parts.empty() ? 1 : element_count(part(parts, 1));
  if (std::ranges::none_of(parts, [](const Dim& dim) { return dim.is_counted(); })) {
    if (!x.dim(axis).divisible_by(inner)) x = with_full_axis(x, axis);
    if (!parts.empty()) parts[0] = x.dim(axis).over(inner);
  }
  return compute(joined(joined(first(x.shape(), axis), parts), part(x.shape(), axis + 1)), [&](const Indices& at) {
    const Expr position = ir::row_major_position(first(part(at, axis), std::ssize(parts)), parts);
    return x(joined(joined(first(at, axis), {position}), part(at, axis + std::ssize(parts))));
  });
}

/// The bounds are Python's, for the length of each call.
Tensor slice_named(const Tensor& x, int axis, std::int64_t begin, std::int64_t end, std::int64_t step,
                   std::int64_t capacity) {
  const Expr length = x.dim(axis);
  const std::int64_t extent = x.dim(axis).capacity();
  const Expr from = ir::normalize(begin < 0 ? maximum(length + std::max(begin, -extent), 0) : Expr(begin));
  const Expr to = end < 0 ? length + end : minimum(length, std::min(end, extent));
  if (begin < 0 && end >= 0) capacity = ir::ceil_div(std::min({-std::max(begin, -extent), end, extent}), step);
  return rearranged(with(x.shape(), axis, ir::derived_dim((to - from + (step - 1)) / step, capacity)),
                    [&](const Indices& at) { return x(with(at, axis, at[axis] * step + from)); });
}

/// With a select for each part, joining would take time in proportion to the square of their number.
Tensor added_into_place(const std::vector<Tensor>& parts, const Shape& shape, int axis) {
  DType type = boolean;
  for (const Tensor& x : parts)
    type = select(Expr(true), ir::make_number(type, 0), ir::make_number(x.type(), 0)).type();
  ir::NodePtr whole;
  Expr begin = 0;
  for (const Tensor& x : parts) {
    const Indices at = ir::open_indices(with(shape, axis, x.dim(axis)));
    whole = ir::make_node(ir::scatter_node(shape, at, with(at, axis, ir::normalize(at[axis] + begin)),
                                           cast(x(at), type == boolean ? i32 : type), whole));
    begin = ir::normalize(begin + x.dim(axis));
  }
  return cast(Tensor(whole), type);
}

} // namespace

Tensor with_full_axis(const Tensor& x, int axis) {
  const Dim dim = x.dim(axis);
  if (!dim.is_counted()) return x;
  const Tensor whole = compute(with(x.shape(), axis, dim.capacity()), [&](const Indices& at) { return x(at); });
  if (ir::is_named(dim)) {
    return with_check(
        whole, ir::equal_length_check(fmt::format("it needs {} at its capacity, but the length", ir::axis_text(dim)),
                                      dim, dim.capacity()));
  }
  return with_check(
      whole,
      {.subject = "the step slices, pads, joins or regroups the batch axis, so it needs full batches: the last row",
       .position = ir::make_scalar(select(Expr(dim) < dim.capacity(), 0, INT32_MAX)),
       .value = ir::make_scalar(cast(dim.capacity() - 1, i64)),
       .limit = ir::make_scalar(dim)});
}

Tensor with_named_or_full_axis(const Tensor& x, int axis) {
  return ir::is_named(x.dim(axis)) ? x : with_full_axis(x, axis);
}

Tensor full(const Shape& shape, const Expr& value, Location where) {
  const OperatorScope scope("full", where);
  return compute(shape, [&](const Indices&) { return value; });
}

Tensor zeros(const Shape& shape, DType type, Location where) { return full(shape, cast(Expr(0), type), where); }

Tensor ones(const Shape& shape, DType type, Location where) { return full(shape, cast(Expr(1), type), where); }

Tensor arange(const Dim& length, Location where) {
  return compute(
      {length}, [](Index i) { return i; }, where);
}

Tensor length(const Dim& dim, Location where) { return full({}, dim, where); }

Tensor one_hot(const Tensor& labels, const Dim& classes, Location where) {
  const OperatorScope scope("one_hot", where);
  require_integers(labels, "labels");
  // Reading the label's own position makes one that is out of range an error.
  const Tensor positions = arange(classes);
  return compute(joined(labels.shape(), {classes}),
                 [&](const Indices& at) { return cast(positions(labels(part(at, 0, -1))) == at.back(), f32); });
}

Tensor reshape(const Tensor& x, const Shape& shape, Location where) {
  const OperatorScope scope("reshape", where);
  const Shape target = completed(x, shape);
  // Axes that stay as they are keep their counts, and need no index arithmetic.
  const int shortest = std::min(x.rank(), static_cast<int>(target.size()));
  // A plain number stands for a run-time length of that capacity, unless the shape has named axes of its own.
  const bool has_named = std::ranges::any_of(target, ir::is_named);
  const auto stays = [&](const Dim& from, const Dim& to) {
    return has_named ? ir::named_or_full(from) == ir::named_or_full(to) : from.capacity() == to.capacity();
  };
  int front = 0;
  while (front < shortest && stays(x.dim(front), target[front])) ++front;
  int back = 0;
  while (front + back < shortest && stays(x.dim(-1 - back), target[target.size() - 1 - back])) ++back;
  return split_axis(merge_axes(x, front, x.rank() - back), front, Shape(target.begin() + front, target.end() - back));
}

Tensor flatten(const Tensor& x, int first, Location where) {
  const OperatorScope scope("flatten", where);
  return merge_axes(x, x.rank() == 0 ? 0 : x.axis(first), x.rank());
}

Tensor unsqueeze(const Tensor& x, int axis, Location where) {
  const OperatorScope scope("unsqueeze", where);
  axis = new_axis(x, axis);
  return merge_axes(x, axis, axis);
}

Tensor squeeze(const Tensor& x, int axis, Location where) {
  const OperatorScope scope("squeeze", where);
  if (x.dim(axis).capacity() != 1)
    fail(fmt::format("axis {} of shape {} is not of length 1", axis, to_string(x.shape())));
  return pick(x, axis, 0);
}

Tensor permute(const Tensor& x, const std::vector<int>& order, Location where) {
  const OperatorScope scope("permute", where);
  Shape shape;
  std::vector<bool> named(x.rank(), false);
  for (const int axis : order) {
    shape.push_back(x.dim(axis));
    named[x.axis(axis)] = true;
  }
  if (std::ssize(order) != x.rank() || std::ranges::count(named, false) > 0)
    fail(fmt::format("[{}] does not name each axis of shape {} once", fmt::join(order, ", "), to_string(x.shape())));
  return compute(shape, [&](const Indices& at) {
    Indices source(at.size());
    for (std::size_t i = 0; i < at.size(); ++i) source[x.axis(order[i])] = at[i];
    return x(source);
  });
}

Tensor transpose(const Tensor& x, int a, int b, Location where) {
  const OperatorScope scope("transpose", where);
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[x.axis(a)], order[x.axis(b)]);
  return permute(x, order);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape, Location where) {
  const OperatorScope scope("broadcast_to", where);
  const Tensor target = zeros(shape);
  Tensor result = map("broadcast_to", {x, target}, [](const std::vector<Expr>& e) { return e[0]; });
  if (capacities(result.shape()) != capacities(shape))
    fail_shapes(x, target, "the first does not broadcast to the second");
  return result;
}

Tensor slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t end, std::int64_t step, Location where) {
  const OperatorScope scope("slice", where);
  axis = x.axis(axis);
  const std::int64_t extent = x.dim(axis).capacity();
  const auto position = [&](std::int64_t p) { return std::clamp<std::int64_t>(p < 0 ? p + extent : p, 0, extent); };
  if (step < 1 || position(end) <= position(begin))
    fail(fmt::format("{}:{}:{} of axis {} of shape {} is empty", begin, end, step, axis, to_string(x.shape())));
  const std::int64_t count = ir::ceil_div(position(end) - position(begin), step);
  if (count == extent) return x;
  if (ir::is_named(x.dim(axis))) return slice_named(x, axis, begin, end, step, count);
  if (x.dim(axis).is_counted()) return slice(with_full_axis(x, axis), axis, begin, end, step);
  return compute(with(x.shape(), axis, count),
                 [&](const Indices& at) { return x(with(at, axis, at[axis] * step + position(begin))); });
}

Tensor pick(const Tensor& x, int axis, std::int64_t position, Location where) {
  const OperatorScope scope("pick", where);
  axis = x.axis(axis);
  const Expr index = position < 0 ? Expr(x.dim(axis)) + position : Expr(position);
  const auto element = [&](const Indices& at) { return x(inserted(at, axis, index)); };
  const std::int64_t least = position < 0 ? -position : position + 1;
  if (least == 1 || least > x.dim(axis).capacity() || !ir::is_named(x.dim(axis)))
    return compute(without(x.shape(), axis), element);
  return with_check(rearranged(without(x.shape(), axis), element),
                    ir::length_check(fmt::format("the length of an axis whose position {} is picked", position),
                                     x.dim(axis), least, max_extent));
}

std::vector<Tensor> chunk(const Tensor& x, int parts, int axis, Location where) {
  const OperatorScope scope("chunk", where);
  const std::int64_t extent = x.dim(axis).capacity();
  if (parts < 1 || extent % parts != 0)
    fail(fmt::format("axis {} of shape {} does not divide into {} parts", axis, to_string(x.shape()), parts));
  if (parts > 1 && ir::is_named(x.dim(axis))) return chunk(with_full_axis(x, axis), parts, axis);
  std::vector<Tensor> result;
  for (std::int64_t begin = 0; begin < extent; begin += extent / parts)
    result.push_back(slice(x, axis, begin, begin + extent / parts));
  return result;
}

Tensor concat(const std::vector<Tensor>& parts, int axis, Location where) {
  const OperatorScope scope("concat", where);
  if (parts.empty()) fail("there is nothing to join");
  if (parts.size() == 1) return parts.front();
  axis = parts.front().axis(axis);
  Shape shape = with(parts.front().shape(), axis, 0);
  for (const Tensor& x : parts) {
    if (x.rank() != std::ssize(shape) || capacities(without(x.shape(), axis)) != capacities(without(shape, axis)))
      fail_shapes(parts.front(), x, fmt::format("they may differ only on axis {}", axis));

    for (int i = 0; i < x.rank(); ++i) {
      const Dim& dim = x.shape()[i];
      shape[i] = i != axis ? shared_dim(shape[i], dim) : shape[i] + ir::named_or_full(dim);
    }
  }
  check_shape(shape);
  std::vector<Tensor> whole;
  for (const Tensor& x : parts) {
    const Tensor own = with_named_or_full_axis(x, axis);
    whole.push_back(compute(with(shape, axis, own.dim(axis)), [&](const Indices& at) { return own(at); }));
  }
  constexpr std::size_t most_selects = 8;
  if (parts.size() > most_selects) return added_into_place(whole, shape, axis);
  return rearranged(shape, [&](const Indices& at) {
    Expr value;
    Expr begin = shape[axis];
    for (auto x = whole.rbegin(); x != whole.rend(); ++x) {
      const Expr end = begin;
      begin -= x->dim(axis);
      const Expr element = (*x)(with(at, axis, at[axis] - begin));
      value = value.defined() ? select(at[axis] < end, element, value) : element;
    }
    return value;
  });
}

Tensor stack(const std::vector<Tensor>& parts, int axis, Location where) {
  const OperatorScope scope("stack", where);
  std::vector<Tensor> widened;
  for (const Tensor& x : parts) {
    if (capacities(x.shape()) != capacities(parts.front().shape())) fail_shapes(parts.front(), x, "they must be equal");
    widened.push_back(unsqueeze(x, axis));
  }
  return concat(widened, axis);
}

Tensor pad(const Tensor& x, const std::vector<Border>& borders, const Expr& value, Location where) {
  const OperatorScope scope("pad", where);
  const int skipped = x.rank() - static_cast<int>(borders.size());
  if (skipped < 0) fail(fmt::format("{} borders are too many for shape {}", borders.size(), to_string(x.shape())));
  const auto border = [&](int axis) { return axis < skipped ? Border{} : borders[axis - skipped]; };
  const auto changes = [&](int axis) { return border(axis).before != 0 || border(axis).after != 0; };
  Shape shape = x.shape();
  for (int i = 0; i < x.rank(); ++i) {
    if (changes(i) && shape[i].is_counted() && !ir::is_named(shape[i]))
      return pad(with_full_axis(x, i), borders, value);
    if (changes(i)) shape[i] = shape[i] + (border(i).before + border(i).after);
  }
  return rearranged(shape, [&](const Indices& at) {
    Indices source;
    Expr inside = true;
    for (int i = 0; i < x.rank(); ++i) {
      source.push_back(at[i] - border(i).before);
      if (changes(i)) inside = inside && source[i] >= 0 && source[i] < x.dim(i);
    }
    return select(inside, x(source), value);
  });
}

Tensor flip(const Tensor& x, const Axes& axes, Location where) {
  const OperatorScope scope("flip", where);
  const std::vector<bool> chosen = chosen_axes(x, axes);
  return rearranged(x.shape(), [&](Indices at) {
    for (int i = 0; i < x.rank(); ++i) at[i] = chosen[i] ? Expr(x.dim(i)) - 1 - at[i] : at[i];
    return x(at);
  });
}

Tensor roll(const Tensor& x, std::int64_t shift, int axis, Location where) {
  const OperatorScope scope("roll", where);
  axis = x.axis(axis);
  const Expr length = x.dim(axis);
  // The bounds change no value. They show that the sums below cannot overflow.
  const Expr moved = minimum(maximum(cast(shift % length, i32), 0), max_extent / 2 + x.dim(axis).capacity() / 2);
  // Two linear reads, unlike a remainder, have a gradient that needs no scatter.
  return rearranged(x.shape(), [&](const Indices& at) {
    const Expr source = at[axis] - moved;
    return select(source >= 0, x(with(at, axis, source)), x(with(at, axis, source + length)));
  });
}

Tensor gather(const Tensor& x, int axis, const Tensor& index, Location where) {
  const OperatorScope scope("gather", where);
  require_integers(index, "indices");
  axis = x.axis(axis);
  if (index.rank() != x.rank()) fail_shapes(x, index, "their ranks differ");
  for (int i = 0; i < x.rank(); ++i) {
    if (i != axis && index.dim(i).capacity() > x.dim(i).capacity()) fail_shapes(x, index, "the index is too large");
  }
  return compute(index.shape(), [&](const Indices& at) { return x(with(at, axis, index(at))); });
}

} // namespace halograd
