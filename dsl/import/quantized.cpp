#include "dsl/import/quantized.h"

#include <fmt/core.h>

#include "dsl/ir/support.h"
#include "halograd/frozen.h"
#include "halograd/interpreter.h"

namespace halograd::detail {
namespace {

/// A constant in the first of these types that holds all its values exactly, or a number if they are equal.
Tensor narrowest_constant(Step& step, const std::string& name, const Shape& shape, const std::vector<float>& values) {
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return full(shape, values[0]);
  const std::vector<double> exact(values.begin(), values.end());
  for (const DType type : {u8, f16, bf16}) {
    if (const Array array = Array::of(type, exact); array.values() == exact)
      return step.constant(name, constant(shape, type, array.bytes()));
  }
  return step.constant(name, constant(shape, values));
}

} // namespace

Shape QuantizedWeight::blocks() const {
  Shape counts;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) counts.emplace_back(ir::ceil_div(shape[axis], block[axis]));
  return counts;
}

Tensor declare_quantized(Step& step, const std::string& name, const QuantizedWeight& weight) {
  const Shape shape(weight.shape.begin(), weight.shape.end());
  const Shape blocks = weight.blocks();
  if (std::ssize(weight.scales) != element_count(blocks) ||
      (weight.zeros.size() != 1 && weight.zeros.size() != weight.scales.size())) {
    fail(fmt::format("'{}' has {} scales and {} zero points, and its shape {} needs {}", name, weight.scales.size(),
                     weight.zeros.size(), to_string(shape), element_count(blocks)));
  }
  Tensor parameter = step.parameter(name, shape, {});
  const Tensor codes = packed_constant(step, name + ".stored_codes", shape, weight.bits, weight.codes);
  const Tensor scales = narrowest_constant(step, name + ".stored_scales", blocks, weight.scales);
  const Tensor zeros = narrowest_constant(step, name + ".stored_zeros", blocks, weight.zeros);
  store_as(step, parameter, compute(shape, [&](const Indices& at) {
             Indices block;
             for (std::size_t axis = 0; axis < at.size(); ++axis) block.push_back(at[axis] / weight.block[axis]);
             return (cast(codes(at), f32) - zeros(block)) * scales(block);
           }));
  return parameter;
}

} // namespace halograd::detail
