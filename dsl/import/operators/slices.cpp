// Operators that cut axes, or lengthen them.

#include "dsl/import/operators/table.h"

namespace halograd::operators {
namespace {

/// A slice whose start comes from the data, as in a loop. Its length must not, and a start out of range fails the call.
Tensor sliced_by_data(Folder& folder, const Tensor& x, int axis, const Expr& begin, const Expr& end,
                      std::int64_t step) {
  // The unknown parts stand in as lengths, so that they cancel.
  ir::ExprMap<Expr> unknown;
  const Expr distance = ir::rewrite_one(cast(end, i64) - begin, [&](const Expr& old, std::vector<Expr> args) {
    if (old->op != ir::Op::Read || old->tensor->kind == ir::Node::Kind::Length)
      return ir::with_args(old, std::move(args));
    const ir::Node stand_in{.kind = ir::Node::Kind::Length, .type = i32, .capacity = 1 << 20};
    return unknown.try_emplace(old.get(), cast(ir::make_read(ir::make_node(stand_in), {}), old->type)).first->second;
  });
  const std::optional<std::int64_t> length = ir::as_integer(folder.simplified(distance));
  if (!length || *length < 1 || step < 1) fail("the length of its slice depends on the data");
  const Expr first = folder.for_body(begin);
  return compute(with(x.shape(), axis, ir::ceil_div(*length, step)), [&](const Indices& at) {
    return x(with(at, axis, select(first < 0, first + Expr(x.dim(axis)), first) + at[axis] * step));
  });
}

Results slicing(const Call& call) {
  Value x = call.value(0);
  const std::vector<Expr> begins = call.formulas(1);
  const std::vector<Expr> ends = call.formulas(2);
  const std::vector<int> axes =
      call.has(3) ? axes_among(call.numbers(3), std::ssize(x.shape())) : axes_from(0, static_cast<int>(begins.size()));
  const Numbers steps = call.has(4) ? call.numbers(4) : Numbers(begins.size(), 1);
  if (ends.size() != begins.size() || axes.size() != begins.size() || steps.size() != begins.size() ||
      axes.size() > x.shape().size())
    fail(fmt::format("its bounds differ in length, or do not fit shape {}", to_string(x.shape())));
  for (std::size_t i = 0; i < axes.size(); ++i) x = sliced(call.folder, x, axes[i], begins[i], ends[i], steps[i]);
  return x;
}

Results splitting(const Call& call) {
  const Tensor x = call.input(0);
  const int axis = call.axis(x, 0);
  const Expr length = call.folder.formula(x.dim(axis));
  std::vector<Expr> sizes = call.formulas(1);
  for (const std::int64_t size : call.integers("split")) sizes.emplace_back(size);
  if (sizes.empty()) sizes.assign(call.outputs, (length + (call.outputs - 1)) / call.outputs);
  std::vector<Value> parts;
  Expr begin = 0;
  for (const Expr& size : sizes) {
    const Expr end = call.folder.simplified(cast(begin, i64) + size);
    parts.push_back(sliced(call.folder, x, axis, std::exchange(begin, end), end));
  }
  return parts;
}

/// The position in an axis of this length that padding in this mode takes for position `i`, which may lie outside.
Expr position_inside(const std::string& mode, const Expr& i, const Expr& length) {
  if (mode == "edge") return minimum(maximum(i, 0), length - 1);
  if (mode == "wrap") return i % length;
  const Expr period = mode == "reflect" ? maximum(2 * length - 2, 1) : 2 * length;
  const Expr turn = i % period;
  return select(turn < length, turn, period - turn - (mode == "reflect" ? 0 : 1));
}

Tensor padded_axis(Folder& folder, Tensor x, int axis, const Expr& before, const Expr& after, const std::string& mode,
                   const Tensor& value) {
  if (ir::is_const(before, 0) && ir::is_const(after, 0)) return x;
  if (folder.formula(x.dim(axis))->op == ir::Op::Const) x = with_full_axis(x, axis);
  const Dim dim = folder.dim(cast(before, i64) + folder.formula(x.dim(axis)) + after);
  check_shape(with(x.shape(), axis, dim));
  if (const Expr shift = folder.simplified(before); shift.type() == i32) {
    return Tensor(ir::make_map(with(x.shape(), axis, dim), [&](const Indices& at) {
      const Expr i = at[axis] - folder.for_body(shift);
      const Expr length = x.dim(axis);
      if (mode == "constant") return ir::normalize(select(i >= 0 && i < length, x(with(at, axis, i)), value()));
      return ir::normalize(x(with(at, axis, position_inside(mode, i, length))));
    }));
  }
  fail("its border is too wide");
}

Results padding(const Call& call) {
  Tensor x = call.input(0);
  const std::vector<Expr> widths = call.formulas(1);
  const std::vector<int> axes = call.has(3) ? axes_among(call.numbers(3), x.rank()) : axes_from(0, x.rank());
  if (widths.size() != 2 * axes.size()) fail(fmt::format("its borders do not fit shape {}", to_string(x.shape())));
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap", "symmetric"});
  const Tensor value = call.optional(2).defined() ? cast(call.scalar(2), x.type()) : zeros({}, x.type());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    std::array<Expr, 2> border = {widths[i], widths[axes.size() + i]};
    // What is cropped does not take part in a reflection.
    std::array<Expr, 2> crop = {0, 0};
    for (const int side : {0, 1}) {
      if (mode != "constant" && ir::as_integer(border.at(side)).value_or(0) < 0)
        std::swap(crop.at(side), border.at(side));
    }
    x = padded_axis(call.folder, x, axes[i], crop[0], crop[1], "constant", value);
    x = padded_axis(call.folder, x, axes[i], border[0], border[1], mode, value);
  }
  return x;
}

Results center_crop_pad(const Call& call) {
  Tensor x = call.input(0);
  const Numbers wanted = call.numbers(1);
  const std::vector<int> axes = call.has("axes") ? axes_among(call.integers("axes"), x.rank()) : axes_from(0, x.rank());
  if (wanted.size() != axes.size()) fail("it needs a length for each of its axes");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    x = with_full_axis(x, axes[i]);
    const std::int64_t added = positive(wanted[i], "length") - x.dim(axes[i]).capacity();
    x = padded_axis(call.folder, x, axes[i], added / 2, added - added / 2, "constant", zeros({}, x.type()));
  }
  return x;
}

} // namespace

Value sliced(Folder& folder, const Value& x, int axis, const Expr& begin, const Expr& end, std::int64_t step) {
  if (step == 0) fail("its stride is 0");
  if (begin.type() == f32 || end.type() == f32) fail("its bounds must be integers");
  step = std::clamp<std::int64_t>(step, -(1 << 30), 1 << 30);
  if (x.kind == Value::Kind::Dense && (folder.depends_on_data(begin) || folder.depends_on_data(end)))
    return sliced_by_data(folder, x.tensor, axis, begin, end, step);
  const Expr length = folder.formula(x.shape()[axis]);
  const std::int64_t reach = x.shape()[axis].capacity() + 1;
  const auto bound = [&](const Expr& given, int least, int most) {
    const Expr near = folder.simplified(minimum(maximum(cast(given, i64), -reach), reach));
    return folder.simplified(minimum(maximum(select(near < 0, near + length, near), least), length + most));
  };
  const Expr from = step > 0 ? bound(begin, 0, 0) : bound(begin, 0, -1);
  const Expr to = step > 0 ? bound(end, 0, 0) : bound(end, -1, -1);
  const Expr count = folder.simplified(((step > 0 ? to - from : from - to) + (std::abs(step) - 1)) / std::abs(step));
  if (step == 1 && ir::same(count, length)) return x;
  const Dim dim = count->range.high < 1 ? Dim(0) : folder.dim(count);
  if (dim == 0 || x.kind != Value::Kind::Dense) return Value::empty(with(x.shape(), axis, dim), x.type);
  const Tensor source = length->op == ir::Op::Const ? with_full_axis(x.tensor, axis) : x.tensor;
  Value result = x;
  result.tensor = Tensor(ir::make_map(with(x.shape(), axis, dim), [&](const Indices& at) {
    return ir::normalize(
        source(with(at, axis, dim == 1 ? folder.for_body(from) : at[axis] * step + folder.for_body(from))));
  }));
  result.is_typed = true;
  return result;
}

Rules slice_rules() {
  return {{"Slice", slicing}, {"Split", splitting}, {"Pad", padding}, {"CenterCropPad", center_crop_pad}};
}

} // namespace halograd::operators
