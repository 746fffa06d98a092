#include "halograd/random.h"

#include <cmath>
#include <numbers>

#include "dsl/ops/support.h"

namespace halograd {
namespace {

/// The finaliser of MurmurHash3. It stays in 32 bits, which every vector unit multiplies.
Expr mix32(Expr x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6BU;
  x = (x ^ (x >> 13)) * 0xC2B2AE35U;
  return x ^ (x >> 16);
}

void check_key(const Tensor& key) {
  if (key.rank() != 0 || key.type() != i64)
    fail(fmt::format("a key is an i64 scalar, not {} {}", to_string(key.type()), to_string(key.shape())));
}

Expr uniform_at(const Shape& shape, const Indices& at, const Tensor& key) {
  Expr position = cast(Expr(0), u32);
  for (std::size_t i = 0; i < at.size(); ++i) {
    // Draws must not depend on a counted axis's capacity, which can be changed in the step file.
    position = (shape[i].is_counted() ? mix32(position) : position * shape[i].capacity()) + cast(at[i], u32);
  }
  const Expr bits = mix32(mix32(position ^ cast(key(), u32)) + cast(key() >> 32, u32));
  return cast(cast(bits >> 8, i32), f32) * 0x1p-24;
}

double fan(const Shape& shape, std::size_t other_axis) {
  if (shape.size() < 2) fail(fmt::format("this initialiser needs a shape [out, in, ...], not {}", to_string(shape)));
  return static_cast<double>(element_count(shape)) / static_cast<double>(shape[other_axis].capacity());
}

} // namespace

Tensor derive_key(const Tensor& key, const Expr& salt, Location where) {
  const OperatorScope scope("derive_key", where);
  check_key(key);
  return full({}, mix64(mix64(key() + golden_gamma) ^ cast(salt, i64)));
}

Tensor uniform(const Shape& shape, const Tensor& key, Location where) {
  const OperatorScope scope("uniform", where);
  check_key(key);
  return compute(shape, [&](const Indices& at) { return uniform_at(shape, at, key); });
}

Tensor normal(const Shape& shape, const Tensor& key, Location where) {
  const OperatorScope scope("normal", where);
  const Tensor radius_key = derive_key(key, 0);
  const Tensor angle_key = derive_key(key, 1);
  return compute(shape, [&](const Indices& at) { // Box and Muller's transform
    return sqrt(-2 * log(1 - uniform_at(shape, at, radius_key))) *
           cos(2 * std::numbers::pi * uniform_at(shape, at, angle_key));
  });
}

Tensor dropout(const Tensor& x, double probability, const Tensor& key, Location where) {
  const OperatorScope scope("dropout", where);
  if (!(probability >= 0 && probability <= 1)) fail(fmt::format("the probability is {}, outside 0 to 1", probability));
  if (probability == 0) return x;
  // Rounded as the draws are, so that every back end keeps the same elements.
  const double threshold = static_cast<float>(probability);
  return select(uniform(x.shape(), key) >= threshold, x * (probability < 1 ? 1 / (1 - probability) : 0), 0.0);
}

namespace init {

Initializer constant(double value) {
  return [=](const Shape& shape, const Tensor&) { return full(shape, value); };
}

Initializer values(std::vector<float> values) {
  return [values = std::move(values)](const Shape& shape, const Tensor&) { return halograd::constant(shape, values); };
}

Initializer uniform(double low, double high) {
  return [=](const Shape& shape, const Tensor& key) { return halograd::uniform(shape, key) * (high - low) + low; };
}

Initializer normal(double deviation, double mean) {
  return [=](const Shape& shape, const Tensor& key) { return halograd::normal(shape, key) * deviation + mean; };
}

Initializer fan_in_uniform() {
  return [](const Shape& shape, const Tensor& key) {
    const double bound = 1 / std::sqrt(fan(shape, 0));
    return uniform(-bound, bound)(shape, key);
  };
}

Initializer xavier_uniform(double gain) {
  return [=](const Shape& shape, const Tensor& key) {
    const double bound = gain * std::sqrt(6 / (fan(shape, 0) + fan(shape, 1)));
    return uniform(-bound, bound)(shape, key);
  };
}

Initializer kaiming_normal() {
  return [](const Shape& shape, const Tensor& key) { return normal(std::sqrt(2 / fan(shape, 0)))(shape, key); };
}

} // namespace init
} // namespace halograd
