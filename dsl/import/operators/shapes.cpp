// Operators that make, measure or rearrange tensors.

#include "dsl/import/operators/table.h"

#include <cmath>

namespace halograd::operators {
namespace {

using Product = Folder::Product;

bool has_no_elements(const Shape& shape) { return std::ranges::count(shape, Dim(0)) > 0; }

Product product_of(Folder& folder, const Shape& shape) {
  Product product;
  for (const Dim& dim : shape) product.multiply(folder.formula(dim));
  return product;
}

/// Where the element at `at` of `to` is in `from`. Axes are regrouped only within the shortest runs of equal size, so
/// that those which stay need no arithmetic.
Indices regrouped(Folder& folder, const Shape& from, const Shape& to, const Indices& at) {
  Indices source(from.size());
  for (std::size_t i = 0, j = 0; i < from.size();) {
    const std::size_t first_axis = i;
    Product taken;
    Product given;
    Expr position = 0;
    do {
      const bool takes_target = j < to.size() && (i == from.size() || (i > first_axis && !given.over(taken)));
      if (takes_target) {
        position = position * Expr(to[j]) + at[j];
        given.multiply(folder.formula(to[j++]));
      } else {
        taken.multiply(folder.formula(from[i++]));
      }
    } while (taken != given && (i < from.size() || j < to.size()));
    for (std::size_t axis = i; axis-- > first_axis; position = position / Expr(from[axis]))
      source[axis] = axis > first_axis ? position % Expr(from[axis]) : position;
  }
  return source;
}

Value in_shape(const Call& call, const Value& x, const Shape& shape) {
  if (x.kind == Value::Kind::Dense) return reshaped(call.folder, x.tensor, shape);
  Shape own = shape;
  std::ranges::replace(own, Dim(-1), Dim(0));
  if (!has_no_elements(own))
    fail(fmt::format("shapes {} and {} do not hold the same number of elements", to_string(x.shape()),
                     to_string(shape)));
  return Value::empty(own, x.type);
}

Results reshaping(const Call& call) {
  Shape shape = call.shape(1);
  const Shape& old = call.value(0).shape();
  for (std::size_t i = 0; i < std::min(shape.size(), old.size()) && !call.flag("allowzero"); ++i) {
    if (shape[i] == 0) shape[i] = old[i];
  }
  return in_shape(call, call.value(0), shape);
}

Results flattening(const Call& call) {
  const Tensor x = call.input(0);
  const std::int64_t axis = call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(x, 1);
  return reshaped(call.folder, x, {call.folder.dim(product_of(call.folder, first(x.shape(), axis)).formula()), -1});
}

Results squeezing(const Call& call) {
  Tensor x = call.input(0);
  const std::vector<int> listed = axes_among(call.numbers(1, "axes"), x.rank());
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (listed.empty() ? x.dim(axis) == 1 : std::ranges::count(listed, axis) > 0) x = squeeze(x, axis);
  }
  return x;
}

Results unsqueezing(const Call& call) {
  const Numbers listed = call.numbers(1, "axes");
  Value x = call.value(0);
  std::vector<int> axes = axes_among(listed, std::ssize(x.shape()) + std::ssize(listed));
  std::ranges::sort(axes);
  for (const int axis : axes)
    x = x.kind == Value::Kind::Dense ? Value(unsqueeze(x.tensor, axis))
                                     : Value::empty(inserted(x.shape(), axis, 1), x.type);
  return x;
}

Results transposing(const Call& call) {
  const Tensor x = call.input(0);
  std::vector<int> order = call.has("perm") ? axes_among(call.integers("perm"), x.rank()) : axes_from(0, x.rank());
  if (!call.has("perm")) std::ranges::reverse(order);
  return permute(x, order);
}

Results measuring(const Call& call) {
  const Shape& shape = call.value(0).shape();
  const auto rank = std::ssize(shape);
  const auto bound = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  std::vector<Expr> lengths;
  for (std::int64_t axis = bound(call.integer("start", 0)); axis < bound(call.integer("end", rank)); ++axis)
    lengths.push_back(call.folder.formula(shape[axis]));
  if (lengths.empty()) return Value::empty({0}, {i64});
  return call.folder.tensor({lengths.size()}, i64, lengths);
}

Value filled(const Shape& shape, const Value& x) {
  if (has_no_elements(shape)) return Value::empty(shape, x.type);
  Value result = x;
  result.tensor = map("Expand", {x.tensor, zeros(shape)}, [](const std::vector<Expr>& e) { return e[0]; });
  result.is_typed = true;
  return result;
}

Results constant_of_shape(const Call& call) {
  Value value = call.has("value") ? call.attributes.at("value").tensor : Value(zeros({}));
  if (value.kind != Value::Kind::Dense) fail("its value is no tensor");
  value.tensor = call.folder.folded(reshape(value.tensor, {}));
  return filled(call.shape(0), value);
}

Results expanding(const Call& call) {
  call.input(0);
  return filled(call.shape(1), call.value(0));
}

Results tiling(const Call& call) {
  Tensor x = call.input(0);
  const Shape times = call.shape(1);
  if (std::ssize(times) != x.rank()) fail(fmt::format("its repeats do not fit shape {}", to_string(x.shape())));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (times[axis] == 1) continue;
    const Tensor copies = broadcast_to(unsqueeze(x, axis), inserted(x.shape(), axis, times[axis]));
    x = reshaped(call.folder, copies, with(x.shape(), axis, -1));
  }
  return x;
}

Results range(const Call& call) {
  const Tensor start = call.scalar(0);
  const Tensor delta = call.scalar(2);
  const Expr distance = call.folder.formulas(call.scalar(1))[0] - call.folder.formulas(start)[0];
  const double step = call.reals(2).at(0);
  if (step == 0) fail("its step is 0");
  const Expr whole_step = cast(Expr(step), i64);
  const Dim count = call.folder.dim(start.type() == f32 ? cast(ceil(distance / step), i64) : -(-distance / whole_step));
  if (count.capacity() < 1) return Value::empty({0}, call.value(0).type);
  return cast(arange(count), start.type()) * delta + start;
}

Results eye_like(const Call& call) {
  const Tensor x = call.input(0);
  require_rank(x, 2, 2);
  return Value(cast(arange(x.dim(1)) - unsqueeze(arange(x.dim(0)), 1), i64) == call.integer("k", 0),
               call.type("dtype", call.value(0).type));
}

Results triangle(const Call& call) {
  const Tensor x = call.input(0);
  require_rank(x, 2);
  const Tensor diagonal = arange(x.dim(-1)) - unsqueeze(arange(x.dim(-2)), 1);
  const Tensor k = call.has(1) ? cast(clamp(call.scalar(1), -max_extent, max_extent), i32) : zeros({}, i32);
  return select(call.flag("upper", true) ? diagonal >= k : diagonal <= k, x, zeros({}, x.type()));
}

/// Moves square blocks of pixels into the channels, or back. The last three axes are channels, height and width.
Rule moving_blocks(std::string_view name, bool gathers) {
  return {
      name, [gathers](const Call& call) {
        const Tensor x = call.input(0);
        require_rank(x, 4);
        const std::int64_t side = positive(call.integer("blocksize"), "block size");
        const bool is_block_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
        const int c = x.rank() - 3;
        const bool divides = gathers ? x.dim(-1).capacity() % side == 0 && x.dim(-2).capacity() % side == 0
                                     : x.dim(c).capacity() % (side * side) == 0;
        if (!divides) fail(fmt::format("blocks of {} do not divide shape {}", side, to_string(x.shape())));
        const std::int64_t channels = x.dim(c).capacity() / (gathers ? 1 : side * side);
        const Shape image = gathers ? Shape{channels * side * side, x.dim(-2) / side, x.dim(-1) / side}
                                    : Shape{channels, x.dim(-2) * side, x.dim(-1) * side};
        return compute(joined(first(x.shape(), c), image), [&](const Indices& at) {
          if (!gathers) {
            const Expr block = at[c + 1] % side * side + at[c + 2] % side;
            return x(joined(first(at, c), {is_block_first ? block * channels + at[c] : at[c] * side * side + block,
                                           at[c + 1] / side, at[c + 2] / side}));
          }
          const Expr block = is_block_first ? at[c] / channels : at[c] % (side * side);
          const Expr channel = is_block_first ? at[c] % channels : at[c] / (side * side);
          return x(joined(first(at, c), {channel, at[c + 1] * side + block / side, at[c + 2] * side + block % side}));
        });
      }};
}

Results constant_value(const Call& call) {
  if (call.attributes.size() != 1) fail("it needs one attribute");
  const auto& [name, attribute] = *call.attributes.begin();
  if (name == "value" && attribute.tensor.kind != Value::Kind::None) return attribute.tensor;
  const bool is_real = name.starts_with("value_float");
  if (!is_real && !name.starts_with("value_int")) fail(fmt::format("its '{}' is not supported", name));
  const std::vector<float> reals(attribute.reals.begin(), attribute.reals.end());
  const std::size_t count = is_real ? reals.size() : attribute.integers.size();
  const Shape shape = name.ends_with('s') ? Shape{count} : Shape();
  if (count == 0) return Value::empty({0}, {is_real ? f32 : i64});
  return is_real ? constant(shape, reals) : constant(shape, i64, std::as_bytes(std::span(attribute.integers)));
}

} // namespace

Tensor reshaped(Folder& folder, const Tensor& x, Shape shape) {
  const auto open = std::ranges::find(shape, Dim(-1));
  const Product all = product_of(folder, x.shape());
  const Product given =
      product_of(folder, open != shape.end() ? without(shape, static_cast<int>(open - shape.begin())) : shape);
  if (all.factors.empty() && given.factors.empty()) return reshape(x, shape);
  if (open != shape.end()) {
    const std::optional<Product> rest = all.over(given);
    *open = folder.dim(rest ? rest->formula() : all.formula() / given.formula());
  }
  check_shape(shape);
  if (element_count(shape) != element_count(x.shape()))
    fail(fmt::format("shapes {} and {} do not hold the same number of elements", to_string(x.shape()),
                     to_string(shape)));
  Tensor result(ir::make_map(
      shape, [&](const Indices& at) { return ir::normalize(x(regrouped(folder, x.shape(), shape, at))); }));
  const Product made = product_of(folder, shape);
  if (made == all) return result;
  return with_check(result, ir::equal_length_check("the number of elements in the new shape",
                                                   folder.for_body(made.formula()), folder.for_body(all.formula())));
}

Value concatenated(const std::vector<Value>& parts, std::int64_t axis) {
  if (parts.empty()) fail("there is nothing to join");
  Tensors dense;
  for (const Value& one : parts) {
    if (!has_no_elements(one.shape())) dense.push_back(one.tensor);
  }
  if (dense.empty()) return parts.front();
  Value result = concat(dense, axis_among(axis, dense[0].rank()));
  result.type = parts.front().type.held == result.type.held ? parts.front().type : result.type;
  result.is_typed = true;
  return result;
}

Rules shape_rules() {
  return {
      {"Reshape", reshaping},
      {"Flatten", flattening},
      {"Squeeze", squeezing},
      {"Unsqueeze", unsqueezing},
      {"Transpose", transposing},
      {"Shape", measuring},
      {"Size",
       [](const Call& c) { return c.folder.tensor({}, i64, {product_of(c.folder, c.value(0).shape()).formula()}); }},
      {"Concat", [](const Call& c) { return concatenated(c.inputs, c.integer("axis")); }},
      {"Constant", constant_value},
      {"ConstantOfShape", constant_of_shape},
      {"Expand", expanding},
      {"Tile", tiling},
      {"Range", range},
      {"EyeLike", eye_like},
      {"Trilu", triangle},
      moving_blocks("SpaceToDepth", true),
      moving_blocks("DepthToSpace", false)};
}

} // namespace halograd::operators
