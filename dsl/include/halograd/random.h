#pragma once

// Each random element is a hash of a key and its position, so results depend on neither the schedule nor the number of
// threads. A key is an i64 scalar, usually from `Step::random_key`. Equal keys give equal draws.

#include "halograd/tensor.h"

namespace halograd {

/// A new key from `key` and an integer.
Tensor derive_key(const Tensor& key, const Expr& salt, Location where = Location::here());
/// f32 values that are uniform in [0, 1), like `torch.rand`.
Tensor uniform(const Shape& shape, const Tensor& key, Location where = Location::here());
/// f32 values with mean 0 and variance 1, like `torch.randn`.
Tensor normal(const Shape& shape, const Tensor& key, Location where = Location::here());
/// Zeroes each element with this probability, and scales the others up to keep the mean. It acts in every entry point,
/// whereas `nn::dropout` acts only in training.
Tensor dropout(const Tensor& x, double probability, const Tensor& key, Location where = Location::here());

/// Gives a variable's first value. The key depends only on the run's seed and the variable's name.
using Initializer = std::function<Tensor(const Shape& shape, const Tensor& key)>;

namespace init {

/// The same value for every element.
Initializer constant(double value);
inline Initializer zeros() { return constant(0); }
inline Initializer ones() { return constant(1); }
/// These row-major values.
Initializer values(std::vector<float> values);
/// Uniform from `low` to `high`.
Initializer uniform(double low, double high);
/// Normal. The deviation comes first, unlike in `torch.nn.init.normal_`.
Initializer normal(double deviation = 1, double mean = 0);
/// PyTorch's default for weights: uniform within 1 / sqrt(fan in). This and the next two are for shapes [out, in, ...].
Initializer fan_in_uniform();
/// Uniform within gain * sqrt(6 / (fan in + fan out)).
Initializer xavier_uniform(double gain = 1);
/// Normal with deviation sqrt(2 / fan in).
Initializer kaiming_normal();

} // namespace init
} // namespace halograd
