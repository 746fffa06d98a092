#pragma once

#include <algorithm>
#include <cmath>
#include <random>

#include "halograd/dsl.h"
#include "support/digest.h"

namespace halograd::tuning {

/// The draws that all families of steps share. They follow from the step's name, on any standard library.
class Designer {
protected:
  explicit Designer(const std::string& name) : step_(name), random_(digest64(name)) {}

  double uniform() { return static_cast<double>(random_() >> 11) * 0x1p-53; }
  bool chance(double probability) { return uniform() < probability; }
  std::int64_t below(std::uint64_t limit) { return static_cast<std::int64_t>(random_() % limit); }
  double between(double low, double high) { return low * std::pow(high / low, uniform()); }

  /// People choose powers of two, multiples of eight, and sometimes anything.
  std::int64_t near(double wanted) {
    const double kind = uniform();
    const double rounded = kind < 0.45                 ? std::exp2(std::round(std::log2(wanted)))
                           : kind < 0.75 && wanted > 8 ? 8 * std::round(wanted / 8)
                                                       : std::round(wanted);
    return std::max<std::int64_t>(std::llround(rounded), 1);
  }

  std::int64_t size(double low, double high) { return near(between(low, high)); }

  Tensor activate(const Tensor& x) {
    switch (below(8)) {
    case 0: return tanh(x);
    case 1: return gelu(x);
    case 2: return silu(x);
    case 3: return leaky_relu(x, 0.1);
    default: return relu(x);
    }
  }

  Optimizer optimizer() {
    switch (below(8)) {
    case 0: return Sgd{};
    case 1: return Sgd{.momentum = 0.9};
    case 2: return Sgd{.momentum = 0.9, .weight_decay = 1e-4, .nesterov = true};
    case 3: return RmsProp{.learning_rate = 1e-3};
    case 4: return Adagrad{};
    case 5: return AdamW{};
    default: return Adam{};
    }
  }

  /// Adds a head, a loss and an optimizer.
  Step finish(const Tensor& features) {
    const Tensor out = nn::linear(step_, "out", features, size(2, 100));
    const Tensor loss = chance(0.6)   ? cross_entropy(out, step_.input("label", {out.dim(0)}, i32))
                        : chance(0.6) ? mse_loss(out, step_.input("y", out.shape()))
                                      : binary_cross_entropy_with_logits(out, step_.input("y", out.shape()));
    const Optimizer chosen = optimizer();
    step_.minimize(loss, chosen, {.clip_norm = chance(0.15) ? 1.0 : 0.0});
    return step_;
  }

  Step step_;

private:
  std::mt19937_64 random_;
};

/// Design `number` of the large family.
Step large_design(const std::string& name, std::uint64_t number);

} // namespace halograd::tuning
