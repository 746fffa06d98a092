#pragma once

// Attention, as users and exporters spell it.

#include <map>

#include "halograd/dsl.h"

namespace halograd::testing {

using Attend = std::function<Tensor(Step&, const Tensor& q, const Tensor& k, const Tensor& v)>;

/// Two examples of three heads, whose queries, keys and values are trained.
Step attending(const Dim& length, const Attend& attend, Step step = Step("attention"));
Tensor is_earlier(const Tensor& q);
/// As PyTorch exports it.
Tensor exported(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& allowed);
/// Through tensors in which examples and heads are one axis.
Tensor merged(const Tensor& q, const Tensor& k, const Tensor& v);
const std::map<std::string, Attend>& spellings();

} // namespace halograd::testing
