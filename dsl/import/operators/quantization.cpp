// Operators on quantised tensors. They compute what the file says, in 32 bits, and have no gradient through integers.

#include "dsl/import/operators/table.h"

namespace halograd::operators {
namespace {

/// A scale or a zero point for each element of `x`: there is one for all, for each position of an axis, or for each
/// block along it.
Tensor for_elements(const Call& call, const Tensor& x, const Tensor& setting) {
  if (element_count(setting.shape()) == 1) return reshape(setting, {});
  const int axis = call.axis(x, 1);
  if (call.integer("block_size", 0) == 0) return along(setting, axis, x.rank());
  const std::int64_t block = positive(call.integer("block_size"), "block size");
  return compute(x.shape(), [&](const Indices& at) { return setting(with(at, axis, at[axis] / block)); });
}

Value quantized(const Tensor& scaled, const Tensor& zero, const Type& type) {
  if (type.held == f32) fail("it quantises to floats, which is not supported");
  const Tensor whole = zero.defined() ? round(scaled) + cast(zero, f32) : round(scaled);
  return {clamp(whole, static_cast<double>(type.range.low), static_cast<double>(type.range.high)), type};
}

Results quantizing(const Call& call) {
  const Tensor x = call.input(0);
  const Tensor zero = call.has(2) ? for_elements(call, x, call.input(2)) : Tensor();
  return quantized(cast(x, f32) / for_elements(call, x, call.input(1)), zero,
                   call.has(2) ? call.value(2).type : call.type("output_dtype", {u8}));
}

Results dequantizing(const Call& call) {
  const Tensor x = cast(call.input(0), f32);
  return (call.has(2) ? x - for_elements(call, x, cast(call.input(2), f32)) : x) * for_elements(call, x, call.input(1));
}

Results quantizing_by_range(const Call& call) {
  const Tensor x = call.input(0);
  const Tensor least = minimum(min(x), 0.0);
  const Tensor most = maximum(max(x), 0.0);
  const Tensor scale = select(most == least, 1.0, (most - least) / 255.0);
  const Value zero = quantized(-least / scale, {}, {u8});
  return std::vector<Value>{quantized(x / scale, zero.tensor, {u8}), scale, zero};
}

/// A setting with several values has one for each position of `axis`.
Tensor on_axis(const Tensor& setting, int axis, const Tensor& x) {
  return setting.rank() == 1 && element_count(setting.shape()) > 1 ? along(setting, x.axis(axis), x.rank()) : setting;
}

Tensor centred(const Call& call, int input, int zero, int axis) {
  const Tensor x = cast(call.input(input), i32);
  return call.has(zero) ? x - on_axis(cast(call.input(zero), i32), axis, x) : x;
}

Tensor integer_convolution(const Call& call, const Tensor& x, const Tensor& filter, const Tensor& bias) {
  return apply_operator("Conv", {call.step, call.folder, {x, filter, bias}, call.attributes})[0].tensor;
}

Results quantized_product(const Call& call) {
  const Tensor y = matmul(centred(call, 0, 2, -2), centred(call, 3, 5, -1));
  return quantized(cast(y, f32) * (on_axis(call.input(1), -2, y) * call.input(4) / call.input(6)), call.input(7),
                   call.value(7).type);
}

Results quantized_convolution(const Call& call) {
  const Tensor y = integer_convolution(call, centred(call, 0, 2, 1), centred(call, 3, 5, 0), call.optional(8));
  return quantized(cast(y, f32) * (call.input(1) * on_axis(call.input(4), 1, y) / call.input(6)), call.input(7),
                   call.value(7).type);
}

} // namespace

Rules quantization_rules() {
  return {
      {"QuantizeLinear", quantizing},
      {"DequantizeLinear", dequantizing},
      {"DynamicQuantizeLinear", quantizing_by_range},
      {"MatMulInteger", [](const Call& c) { return Value(matmul(centred(c, 0, 2, -2), centred(c, 1, 3, -1)), {i32}); }},
      {"ConvInteger",
       [](const Call& c) {
         return Value(integer_convolution(c, centred(c, 0, 2, 1), centred(c, 1, 3, 0), {}), {i32});
       }},
      {"QLinearMatMul", quantized_product},
      {"QLinearConv", quantized_convolution}};
}

} // namespace halograd::operators
