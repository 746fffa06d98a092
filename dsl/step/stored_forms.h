#pragma once

// The forms in which the tensors that an optimizer changes are stored. Each works on any choice of its rows too.

#include <functional>

#include "halograd/tensor.h"

namespace halograd::detail {

struct StoredForm {
  std::vector<Tensor> parts; ///< variables
  std::function<Tensor(const std::vector<Tensor>& parts)> decode;
  std::function<std::vector<Tensor>(const Tensor& value)> encode;
};

StoredForm as_it_is(const Tensor& variable);
/// A 16-bit parameter, and what rounding has left of its value.
StoredForm with_remainder(const Tensor& parameter, const Tensor& remainder);
/// In bf16, rounded up or down at random so that the expected value is the exact one.
StoredForm rounded_at_random(const Tensor& variable, const Tensor& key);
/// In signed bytes, rounded at random. `scales` has the shape that `scales_for_bytes` gives.
StoredForm in_bytes(const Tensor& codes, const Tensor& scales, const Tensor& key);
Shape scales_for_bytes(const Shape& shape);

} // namespace halograd::detail
