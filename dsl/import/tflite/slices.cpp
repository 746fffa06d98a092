// Operators that take parts of their inputs.

#include <algorithm>

#include "dsl/import/tflite/operators.h"

namespace halograd::detail {
namespace {

using schema::Options;

Results unpacking(const Call& call) {
  const Tensor x = call.input(0);
  const int axis = call.axis_along(x, call.options<schema::NumberOptions>(Options::Unpack).second());
  if (x.dim(axis) != call.output_count()) fail("it needs an output for each position of its axis");
  std::vector<Tensor> parts(call.output_count());
  for (int i = 0; i < call.output_count(); ++i) parts[i] = pick(x, axis, i);
  return parts;
}

Results splitting(const Call& call) {
  const Tensor x = call.input(1);
  return chunk(x, call.output_count(), call.axis_along(x, one_integer(call, 0)));
}

Tensor strided(const Tensor& x, int axis, std::int64_t begin, std::int64_t step, std::int64_t count) {
  const std::int64_t extent = x.dim(axis).capacity();
  const std::int64_t last = begin + (count - 1) * step;
  if (count < 1 || std::min(begin, last) < 0 || std::max(begin, last) >= extent)
    fail(fmt::format("its slice of axis {} of shape {} is empty or out of range", axis - 1,
                     to_string(example_shape(x))));
  return compute(with(x.shape(), axis, count),
                 [&](const Indices& at) { return x(with(at, axis, at[axis] * step + begin)); });
}

Results slicing(const Call& call) {
  Tensor x = call.input(0);
  const Numbers begin = for_each_axis(call, 1, x);
  const Numbers size = for_each_axis(call, 2, x);
  for (int i = 0; i < std::ssize(begin); ++i)
    x = strided(x, i + 1, begin[i], 1, size[i] == -1 ? x.dim(i + 1).capacity() - begin[i] : size[i]);
  return x;
}

Results uneven_splitting(const Call& call) {
  const Tensor x = call.input(0);
  const int axis = call.axis_along(x, one_integer(call, 2));
  Numbers sizes = call.integers(1);
  std::int64_t rest = x.dim(axis).capacity();
  for (std::int64_t& size : sizes) rest -= std::max<std::int64_t>(size = std::min(size, max_extent), 0);
  std::vector<Tensor> parts;
  for (std::int64_t begin = 0; const std::int64_t size : sizes) {
    parts.push_back(strided(x, axis, begin, 1, size == -1 ? rest : std::max<std::int64_t>(size, 0)));
    begin += parts.back().dim(axis).capacity();
  }
  return parts;
}

/// Like NumPy's indexing. The masks have a bit for each place in the list of bounds.
Results strided_slicing(const Call& call) {
  const auto& options = call.options<schema::SliceOptions>(Options::StridedSlice);
  Tensor x = call.input(0);
  const std::array<Numbers, 3> given = {call.integers(1), call.integers(2), call.integers(3)};
  const auto count = static_cast<int>(given[0].size());
  if (given[0].size() > max_rank || given[1].size() != given[0].size() || given[2].size() != given[0].size())
    fail("its bounds differ in length, or are too many");
  for (int i = 0, axis = 1; i < count; ++i) {
    const auto has = [&](std::int32_t mask) { return (mask >> i & 1) != 0; };
    if (has(options.ellipsis_mask())) {
      int later = 0;
      for (int j = i + 1; j < count; ++j) later += (options.new_axis_mask() >> j & 1) == 0 ? 1 : 0;
      axis = std::max(axis, x.rank() - later);
      continue;
    }
    if (has(options.new_axis_mask())) {
      x = unsqueeze(x, axis++);
      continue;
    }
    if (axis >= x.rank()) fail(fmt::format("its bounds do not fit shape {}", to_string(example_shape(call.input(0)))));
    const std::int64_t extent = x.dim(axis).capacity();
    const std::int64_t step = std::clamp(given[2][i], -extent, extent);
    if (step == 0) fail("its stride is 0");
    const std::int64_t least = step > 0 ? 0 : -1;
    const auto bound = [&](std::int64_t place) {
      return std::clamp(place < 0 ? place + extent : place, least, extent + least);
    };
    const std::int64_t begin = !has(options.begin_mask()) ? bound(given[0][i]) : step > 0 ? 0 : extent - 1;
    const std::int64_t last = options.offset() != 0 ? begin + std::clamp(given[1][i], -extent, extent) : given[1][i];
    const std::int64_t end = !has(options.end_mask()) ? bound(last) : step > 0 ? extent : -1;
    call.mixes_rows_if(axis == 1 && x.dim(0) != 1 && (given[2][i] != 1 || has(options.shrink_mask())));
    x = has(options.shrink_mask()) ? squeeze(strided(x, axis, begin, 1, 1), axis)
                                   : strided(x, axis, begin, step, ir::ceil_div(end - begin, step));
    axis += has(options.shrink_mask()) ? 0 : 1;
  }
  return x;
}

/// The first `shared` axes of the file's belong to both the table and the ids.
Tensor gathered(const Call& call, int table_input, int ids_input, std::int64_t file_axis, std::int64_t shared) {
  const Tensor table = call.input(table_input);
  const Tensor ids = call.input(ids_input);
  const int axis = call.axis_along(table, file_axis);
  call.mixes_rows_if(table.dim(0) != 1 && ids.dim(0) != 1 && shared == 0);
  require_integers(ids, "its ids");
  if (table.dim(0) == 1 && axis == 1 && shared == 0) return embedding(ids, call.fixed(table_input));
  const std::int64_t common = 1 + (shared < 0 ? shared + ids.rank() - 1 : shared);
  if (common < 1 || common > std::min(axis, ids.rank())) fail("its number of batch axes is out of range");
  const Shape own = part(ids.shape(), common);
  const Shape shape = joined(joined(first(table.shape(), axis), own), part(table.shape(), axis + 1));
  return compute(with(shape, 0, batch_of({table, ids})), [&](const Indices& at) {
    const Indices of_id = joined(first(at, common), first(part(at, axis), std::ssize(own)));
    const Indices source = joined(joined(first(at, axis), {ids(with(of_id, 0, example_of(ids, at[0])))}),
                                  part(at, axis + std::ssize(own)));
    return table(with(source, 0, example_of(table, at[0])));
  });
}

Results gathering(const Call& call) {
  const auto& options = call.options<schema::NumberOptions>(Options::Gather);
  return gathered(call, 0, 1, options.first(), options.second());
}

} // namespace

std::vector<OperatorRule> slice_rules() {
  return {{"UNPACK", unpacking},
          {"SPLIT", splitting},
          {"SPLIT_V", uneven_splitting},
          {"SLICE", slicing},
          {"STRIDED_SLICE", strided_slicing},
          {"GATHER", gathering, {0}},
          {"EMBEDDING_LOOKUP", [](const Call& c) { return gathered(c, 1, 0, 0, 0); }, {1}}};
}

} // namespace halograd::detail
