#pragma once

#include <array>
#include <random>

#include "halograd/dsl.h"

namespace halograd::testing {

/// Seeded training steps over sequences, with random loops and random operators between them.
class LoopMaker {
public:
  explicit LoopMaker(std::uint64_t seed) : random_(seed) {}

  Step make(int batch, int least_steps, bool may_name_time = true) {
    const int steps = least_steps + below(6);
    const Dim time = may_name_time && below(2) == 0 ? step_.axis("time", steps) : Dim(steps);
    Tensor x = step_.input("x", {batch, time, extent()});
    for (int i = 0; i < 3; ++i) x = i == 0 || below(2) == 0 ? loop(x) : between(x);
    step_.output("y", x);
    const Tensor goal = step_.parameter("goal", {x.dim(-1)}, init::normal());
    step_.minimize(mean(square((below(3) == 0 ? pick(x, 1, -1) : x) - goal)),
                   Sgd{.learning_rate = 0.05, .momentum = 0.5});
    return step_;
  }

private:
  using Tensors = std::vector<Tensor>;

  int below(std::size_t limit) { return static_cast<int>(random_() % limit); }
  int extent() { return std::array{1, 2, 3, 5, 8, 16}.at(below(6)); }

  Tensor between(const Tensor& x) {
    switch (below(6)) {
    case 0: return x - mean(x, 1, keep_dims);
    case 1: return flip(x, 1) + 0.5 * x;
    case 2: return attention(x, x, x, {.causal = true});
    case 3: return transpose(nn::conv1d(step_, "conv", transpose(x), extent(), 3, {.padding = 1}));
    case 4: return 0.3 * cumsum(x, 1 + below(2));
    default: return nn::dropout(step_, nn::linear(step_, "fc", x, extent()), 0.25);
    }
  }

  Tensor loop(const Tensor& x) {
    const int width = extent();
    nn::RecurrentOptions options{.bidirectional = below(3) == 0};
    if (below(2) == 0)
      options.lengths = minimum(step_.input(std::string(++inputs_, 'n'), {x.dim(0)}, i32) * 3 + 1, full({}, x.dim(1)));
    switch (below(8)) {
    case 0: return nn::lstm(step_, "lstm", x, width, options);
    case 1: return nn::gru(step_, "gru", x, width, options);
    case 2: return nn::rnn(step_, "rnn", x, width, options);
    default: break;
    }
    const auto body = [&](const Tensors& state, const Tensors& now) {
      const Tensor next = tanh(within(state[0] + 0.5 * state[1]) + nn::linear(step_, "in", now[0], width));
      return Scanned{{next, below(2) == 0 ? state[0] : within(next)}, {below(2) == 0 ? next : state[1] - next}};
    };
    const Tensor first = broadcast_to(step_.parameter("first", {width}, init::normal()), {x.dim(0), width});
    const Scanned all = scan({first, zeros(first.shape())}, {x}, body, {.axis = 1, .reverse = below(2) == 0});
    return below(2) == 0 ? all.outputs[0] : all.outputs[0] + unsqueeze(all.carries[1], 1);
  }

  /// From [batch, width] to the same.
  Tensor within(const Tensor& h) {
    const std::int64_t width = h.dim(1).capacity();
    switch (below(8)) {
    case 0: return nn::linear(step_, "fc", h, width);
    case 1: return nn::layer_norm(step_, "ln", h, 0.1);
    case 2: return softmax(h);
    case 3: return h - mean(h, 0, keep_dims);
    case 4: return nn::dropout(step_, h, 0.25);
    case 5: return grad(sum(sin(nn::linear(step_, "energy", h, 3))), h);
    case 6: return gather(h, 1, floor_divide(broadcast_to(constant_positions(width), h.shape()), 2));
    default:
      return scan({h}, 1 + below(3),
                  [&](const Tensors& inner, const Tensors&) {
                    return Scanned{{sin(nn::linear(step_, "inner", inner[0], width))}, {}};
                  })
          .carries[0];
    }
  }

  static Tensor constant_positions(std::int64_t count) { return flip(arange(count), 0); }

  std::mt19937_64 random_;
  Step step_{"random"};
  int inputs_ = 0;
};

} // namespace halograd::testing
