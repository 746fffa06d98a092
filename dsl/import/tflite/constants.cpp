// The forms in which a file holds floats: plain, in 16 bits, quantised and sparse.

#include <cstring>
#include <numeric>

#include <fmt/format.h>

#include "dsl/import/tflite/graph.h"
#include "support/half.h"

namespace halograd::detail {
namespace {

Numbers positions_in(schema::Positions kind, const void* table) {
  const auto all = [](const auto* list) {
    return list != nullptr && list->values() != nullptr ? Numbers(list->values()->begin(), list->values()->end())
                                                        : Numbers();
  };
  return kind == schema::Positions::Int32s    ? all(static_cast<const schema::Int32s*>(table))
         : kind == schema::Positions::Uint16s ? all(static_cast<const schema::Uint16s*>(table))
         : kind == schema::Positions::Uint8s  ? all(static_cast<const schema::Uint8s*>(table))
                                              : Numbers();
}

/// The row-major place of each stored element, or nothing if the description is damaged. A sparse tensor is a tree with
/// a level for each axis and then one for each axis of a block. A dense level has all children, and a sparse one lists
/// them.
std::optional<Numbers> sparse_places(const schema::Sparsity& sparsity, Numbers extents) {
  const Numbers order = numbers_of(sparsity.order());
  const Numbers blocked = numbers_of(sparsity.blocked_axes());
  const std::int64_t rank = std::ssize(extents);
  Numbers axes(rank + blocked.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (std::ssize(blocked) > rank || size_of(sparsity.levels()) != axes.size() ||
      !std::ranges::is_permutation(order, axes))
    return std::nullopt;
  Numbers strides(rank, 1);
  for (std::int64_t axis = rank - 2; axis >= 0; --axis) strides[axis] = strides[axis + 1] * extents[axis + 1];
  for (const std::int64_t axis : blocked) {
    const auto level = std::ranges::find(order, std::ssize(extents)) - order.begin();
    const std::int64_t block = sparsity.levels()->Get(level)->dense_size();
    if (axis < 0 || axis >= rank || block < 1 || extents[axis] % block != 0) return std::nullopt;
    extents[axis] /= block;
    extents.push_back(block);
    strides.push_back(std::exchange(strides[axis], strides[axis] * block));
  }
  Numbers places = {0};
  for (std::size_t depth = 0; depth < order.size(); ++depth) {
    const schema::Level& level = *sparsity.levels()->Get(depth);
    const std::int64_t extent = extents[order[depth]];
    const Numbers segments = positions_in(level.segments_type(), level.segments());
    const Numbers indices = positions_in(level.indices_type(), level.indices());
    const bool is_sparse = level.is_sparse() != 0;
    if (is_sparse && (segments.size() != places.size() + 1 || !std::ranges::is_sorted(segments) || segments[0] < 0 ||
                      segments.back() > std::ssize(indices)))
      return std::nullopt;
    Numbers children;
    for (std::size_t parent = 0; parent < places.size(); ++parent) {
      std::int64_t last = -1;
      for (std::int64_t i = is_sparse ? segments[parent] : 0; i < (is_sparse ? segments[parent + 1] : extent); ++i) {
        const std::int64_t child = is_sparse ? indices[i] : i;
        if (child <= std::exchange(last, child) || child >= extent) return std::nullopt;
        children.push_back(places[parent] + child * strides[order[depth]]);
      }
    }
    places = std::move(children);
  }
  return places;
}

} // namespace

std::int64_t ModelGraph::stored_as(std::int64_t index) const {
  static const std::set<int> expanding = {operator_code("DEQUANTIZE"), operator_code("DENSIFY")};
  std::int64_t source = index;
  for (std::size_t steps = 0; steps < expanding.size() && producers[source] >= 0; ++steps) {
    const Operator& op = operators[producers[source]];
    if (!expanding.contains(op.code) || op.inputs.size() != 1 || op.inputs[0] < 0) break;
    source = op.inputs[0];
    if (!data_of(source).empty()) return source;
  }
  return index;
}

bool ModelGraph::is_quantized(std::int64_t index) const {
  const schema::Quantization* const how = tensor(index).quantization();
  return (tensor(index).type() == i8_type || tensor(index).type() == u8_type) && how != nullptr &&
         size_of(how->scales()) > 0 && how->details_kind() == 0 && !data_of(index).empty();
}

bool ModelGraph::holds_floats(std::int64_t index) const {
  const std::int8_t type = tensor(index).type();
  return is_quantized(index) || ((type == f32_type || type == f16_type) && !data_of(index).empty());
}

std::vector<std::byte> ModelGraph::dense_data(std::int64_t index) const {
  const std::span<const std::byte> data = data_of(index);
  if (tensor(index).sparsity() == nullptr) return {data.begin(), data.end()};
  const std::size_t size = tensor(index).type() == f32_type ? 4 : tensor(index).type() == f16_type ? 2 : 1;
  const std::optional<Numbers> places = sparse_places(*tensor(index).sparsity(), capacities(shape_of(index)));
  if (!places || places->size() * size != data.size())
    fail(fmt::format("the model is damaged: the sparse '{}' does not fit its description", name_of(index)));
  std::vector<std::byte> dense(element_count(shape_of(index)) * size);
  for (std::size_t i = 0; i < places->size(); ++i) std::memcpy(&dense[(*places)[i] * size], &data[i * size], size);
  return dense;
}

QuantizedWeight ModelGraph::quantized(std::int64_t index) const {
  const schema::Quantization& how = *tensor(index).quantization();
  const Numbers shape = capacities(shape_of(index));
  QuantizedWeight weight{.shape = shape, .block = shape, .scales = {how.scales()->begin(), how.scales()->end()}};
  const int flip = tensor(index).type() == i8_type ? 128 : 0; // it makes the codes unsigned
  for (const std::byte code : dense_data(index)) weight.codes.push_back(std::to_integer<int>(code) ^ flip);
  for (std::size_t i = 0; i < weight.scales.size(); ++i) {
    const std::size_t given = size_of(how.zeros());
    const auto zero = static_cast<float>(given == 0 ? 0 : how.zeros()->Get(std::min(i, given - 1)));
    weight.zeros.push_back(zero + static_cast<float>(flip));
  }
  if (weight.scales.size() > 1 && how.axis() >= 0 && how.axis() < std::ssize(shape)) weight.block[how.axis()] = 1;
  if (std::ssize(weight.codes) != element_count(shape_of(index)) ||
      std::ssize(weight.scales) != element_count(weight.blocks()))
    fail(fmt::format("the model is damaged: the codes or the scales of '{}' do not fit its shape", name_of(index)));
  return weight;
}

std::vector<float> ModelGraph::floats_of(std::int64_t index) const {
  std::vector<float> values;
  if (is_quantized(index)) {
    const QuantizedWeight weight = quantized(index);
    std::size_t run = 1; // of elements that share a scale
    for (std::size_t axis = weight.shape.size(); axis-- > 0 && weight.block[axis] == weight.shape[axis];)
      run *= weight.shape[axis];
    for (std::size_t i = 0; i < weight.codes.size(); ++i) {
      const std::size_t block = i / run % weight.scales.size();
      values.push_back((static_cast<float>(weight.codes[i]) - weight.zeros[block]) * weight.scales[block]);
    }
    return values;
  }
  const std::vector<std::byte> data = dense_data(index);
  const auto widen = [&]<class T>(T element, const auto& to_float) {
    values.resize(data.size() / sizeof element);
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&element, &data[i * sizeof element], sizeof element);
      values[i] = to_float(element);
    }
  };
  tensor(index).type() == f16_type ? widen(Half(), [](Half half) { return widened(half); })
                                   : widen(0.0F, std::identity());
  return values;
}

} // namespace halograd::detail
