// Operators that rearrange their inputs.

#include <algorithm>

#include "dsl/import/tflite/operators.h"

namespace halograd::detail {
namespace {

using schema::Options;

std::vector<Tensor> inputs_with_one_batch(const Call& call) {
  std::vector<Tensor> parts(call.input_count());
  for (int i = 0; i < call.input_count(); ++i) parts[i] = call.input(i);
  if (parts.empty()) fail("it has no inputs");
  const Dim batch = batch_of(parts);
  for (Tensor& one : parts) one = broadcast_to(one, with(one.shape(), 0, batch));
  return parts;
}

Results reshaping(const Call& call) {
  const Tensor x = call.input(0);
  const auto* listed = call.options<schema::ListOptions>(Options::Reshape).values();
  if (size_of(listed) > most_model_rank) fail("its shape has too many axes");
  Numbers extents = call.has(1)         ? call.integers(1)
                    : listed != nullptr ? numbers_of(listed)
                                        : capacities(call.declared_shape());
  const Shape written(extents.begin(), extents.end());
  const bool has_all_rows = element_count(written) == call.rows() * element_count(example_shape(x));
  if (has_all_rows && !extents.empty() && extents[0] % call.rows() == 0) extents[0] /= call.rows();
  return with_example_shape(x, {extents.begin(), extents.end()});
}

Results squeezing(const Call& call) {
  Tensor x = call.input(0);
  const auto* listed = call.options<schema::ListOptions>(Options::Squeeze).values();
  if (size_of(listed) > most_model_rank) fail("it names too many axes");
  std::vector<bool> goes(x.rank());
  for (const std::int64_t axis : numbers_of(listed)) goes[batched_axis(axis, x.rank())] = true;
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    if (size_of(listed) == 0 ? x.dim(axis) == 1 : goes[axis]) x = squeeze(x, axis);
  }
  return x;
}

Results transposing(const Call& call) {
  const Tensor x = call.input(0);
  Numbers order = {0};
  for (const std::int64_t axis : call.integers(1)) order.push_back(batched_axis(axis, x.rank()));
  return call.apply("Transpose", {x}, {{"perm", order}});
}

Tensor padded(const Call& call, const char* mode, const Tensor& value) {
  const Tensor x = call.input(0);
  const Numbers pairs = for_each_axis(call, 1, x, 2);
  std::array<Numbers, 2> sides = {Numbers{0}, Numbers{0}};
  for (std::size_t i = 0; i < pairs.size(); ++i) sides.at(i % 2).push_back(pairs[i]);
  return call.apply("Pad", {x, listed(joined(sides[0], sides[1])), value}, {{"mode", mode}});
}

Results padding(const Call& call) { return padded(call, "constant", call.has(2) ? call.fixed(2) : Tensor()); }

Results concatenation(const Call& call) {
  const auto& options = call.options<schema::ConcatOptions>(Options::Concat);
  const std::vector<Tensor> parts = inputs_with_one_batch(call);
  return activated(
      call.apply("Concat", {parts.begin(), parts.end()}, {{"axis", call.axis_along(parts[0], options.axis())}}),
      options.activation());
}

Results packing(const Call& call) {
  const std::vector<Tensor> parts = inputs_with_one_batch(call);
  return stack(parts, batched_axis(call.options<schema::NumberOptions>(Options::Pack).second(), parts[0].rank() + 1));
}

Results tiling(const Call& call) {
  const Tensor x = call.input(0);
  const Numbers times = for_each_axis(call, 1, x);
  call.mixes_rows_if(!times.empty() && times[0] != 1 && x.dim(0) != 1);
  return call.apply("Tile", {x, listed(joined({1}, times))});
}

Results mirror_padding(const Call& call) {
  return padded(call, call.options<schema::FlagOptions>(Options::MirrorPad).first() != 0 ? "symmetric" : "reflect", {});
}

Results moving_blocks(const Call& call, Options kind) {
  const Tensor x = call.input(0);
  const std::int64_t side = call.options<schema::NumberOptions>(kind).first();
  if (x.rank() != 5 || side < 1 || side > 1024) fail("it needs an image, and a block of 1 to 1024 pixels");
  const char* const shared = kind == Options::SpaceToDepth ? "SpaceToDepth" : "DepthToSpace";
  return operators::moved_axis(call.apply(shared, {operators::moved_axis(x, 4, 2)}, {{"blocksize", side}}), 2, 4);
}

Results broadcasting(const Call& call, int value, int shape) {
  const Numbers extents = call.integers(shape);
  const Tensor x = with_rank(call.input(value), static_cast<int>(std::min(extents.size(), most_model_rank)) + 1);
  return broadcast_to(x, joined({x.dim(0)}, Shape(extents.begin(), extents.end())));
}

Results shape_of(const Call& call) {
  call.mixes_rows_if(true);
  const Numbers extents = capacities(example_shape(call.input(0)));
  return cast(constant({1, extents.size()}, i64, std::as_bytes(std::span(extents))), call.declared_type());
}

} // namespace

std::int64_t one_integer(const Call& call, int input) {
  const Numbers all = call.integers(input);
  if (all.size() != 1) fail(fmt::format("its input {} must be one number", input));
  return all[0];
}

Numbers for_each_axis(const Call& call, int input, const Tensor& x, int each) {
  Numbers all = call.integers(input);
  if (std::ssize(all) != (x.rank() - 1) * each)
    fail(fmt::format("its input {} does not fit shape {}", input, to_string(example_shape(x))));
  for (std::int64_t& number : all) number = std::clamp(number, -max_extent, max_extent);
  return all;
}

int Call::axis_along(const Tensor& x, std::int64_t axis) const {
  const int own = batched_axis(axis, x.rank());
  mixes_rows_if(own == 1 && x.dim(0) != 1);
  return own;
}

int batched_axis(std::int64_t axis, int rank) {
  if (axis < 1 - rank || axis >= rank - 1) fail(fmt::format("there is no axis {} among {}", axis, rank - 1));
  return static_cast<int>(axis < 0 ? axis + rank : axis + 1);
}

Tensor with_rank(Tensor x, int rank) {
  while (x.rank() < rank) x = unsqueeze(x, 1);
  return x;
}

Tensor with_example_shape(const Tensor& x, const Shape& example) { return reshape(x, joined({x.dim(0)}, example)); }

Dim batch_of(const std::vector<Tensor>& values) {
  const auto batched = std::ranges::find_if(values, [](const Tensor& x) { return x.dim(0) != 1; });
  return batched != values.end() ? batched->dim(0) : Dim(1);
}

std::vector<OperatorRule> shape_rules() {
  return {{"RESHAPE", reshaping},
          {"SQUEEZE", squeezing},
          {"EXPAND_DIMS",
           [](const Call& c) { return unsqueeze(c.input(0), batched_axis(one_integer(c, 1), c.input(0).rank() + 1)); }},
          {"TRANSPOSE", transposing},
          {"PAD", padding},
          {"PADV2", padding},
          {"CONCATENATION", concatenation},
          {"PACK", packing},
          {"TILE", tiling},
          {"MIRROR_PAD", mirror_padding},
          {"SPACE_TO_DEPTH", [](const Call& c) { return moving_blocks(c, Options::SpaceToDepth); }},
          {"DEPTH_TO_SPACE", [](const Call& c) { return moving_blocks(c, Options::DepthToSpace); }},
          {"BROADCAST_TO", [](const Call& c) { return broadcasting(c, 0, 1); }},
          {"FILL", [](const Call& c) { return broadcasting(c, 1, 0); }},
          {"SHAPE", shape_of}};
}

} // namespace halograd::detail
