#pragma once

// Activations are [tokens, groups, features, members] for suffixes and [groups, features, tokens] for prefixes.
// The last axis fills the vectors, so that attention and norms need no shuffles.

#include <cmath>

#include "costmodel/tokens/dimensions.h"
#include "halograd/dsl.h"

namespace halograd::cost::network {

// A model of a smaller size is widened when it is loaded, so these may grow without a new model version.
inline constexpr int layers = 3;
inline constexpr int width = 64;
inline constexpr int hidden = 128;
inline constexpr int head_width = 16;
inline constexpr int heads = width / head_width;

/// A dense layer on the axis before the last.
struct Dense {
  Dense(Step& step, const std::string& name, int inputs, int outputs, double gain = 1)
      : weight(step.parameter(name + ".weight", {outputs, inputs}, init::normal(gain / std::sqrt(inputs)))),
        bias(step.parameter(name + ".bias", {outputs, 1}, init::zeros())) {}

  Tensor operator()(const Tensor& x) const {
    return einsum(x.rank() == 4 ? "oi,sgin->sgon" : "oi,gin->gon", {weight, x}) + bias;
  }

  Tensor weight;
  Tensor bias;
};

struct Norm {
  Norm(Step& step, const std::string& name) : weight(step.parameter(name + ".weight", {width, 1}, init::ones())) {}

  Tensor operator()(const Tensor& x) const { return x * rsqrt(mean(x * x, -2, keep_dims) + 1e-4) * weight; }

  Tensor weight;
};

/// Queries, keys and values, with the features cut into heads.
struct Heads {
  Tensor query;
  Tensor key;
  Tensor value;
};

/// The weights of one layer, which prefixes and suffixes share.
class Layer {
public:
  explicit Layer(Step& step)
      : first_norm_(step, "norm1"), query_(step, "query", width, width), key_(step, "key", width, width),
        value_(step, "value", width, width), project_(step, "project", width, width, 0.2), second_norm_(step, "norm2"),
        up_(step, "up", width, hidden), down_(step, "down", hidden, width, 0.2) {}

  Heads heads_of(const Tensor& tokens) const {
    Shape shape = tokens.shape();
    shape[shape.size() - 2] = head_width;
    shape.insert(shape.end() - 2, heads);
    const Tensor normal = first_norm_(tokens);
    return {reshape(query_(normal) / std::sqrt(head_width), shape), reshape(key_(normal), shape),
            reshape(value_(normal), shape)};
  }

  Tensor finish(const Tensor& tokens, const Tensor& attended) const {
    const Tensor mixed = tokens + project_(reshape(attended, tokens.shape()));
    return mixed + down_(silu(up_(second_norm_(mixed))));
  }

private:
  Norm first_norm_;
  Dense query_;
  Dense key_;
  Dense value_;
  Dense project_;
  Norm second_norm_;
  Dense up_;
  Dense down_;
};

/// `mask` is [groups, tokens], and is added to the scores: it is very negative where a prefix has no token.
inline Tensor prefix_attention(const Heads& own, const Tensor& mask) {
  const Tensor scores = einsum("ghes,ghet->ghts", {own.query, own.key});
  const Tensor masked = compute(scores.shape(), [&](Index g, Index h, Index t, Index s) {
    return select(t <= s, scores(g, h, t, s) + mask(g, t), -INFINITY);
  });
  return einsum("ghts,ghet->ghes", {softmax(masked, 2), own.value});
}

/// One softmax over the whole prefix and over the suffix. `sees(s, t)` says whether query s sees key t of `own`.
inline Tensor suffix_attention(const Heads& prefix, const Tensor& mask, const Heads& own,
                               const std::function<Expr(Index, Index)>& sees) {
  const Tensor products = einsum("sghen,ghep->sghpn", {own.query, prefix.key});
  const Tensor on_prefix = compute(products.shape(), [&](Index s, Index g, Index h, Index p, Index n) {
    return products(s, g, h, p, n) + mask(g, p);
  });
  const Tensor scores = einsum("sghen,tghen->sghtn", {own.query, own.key});
  const Tensor on_own = compute(scores.shape(), [&](Index s, Index g, Index h, Index t, Index n) {
    return select(sees(s, t), scores(s, g, h, t, n), -INFINITY);
  });
  const Tensor top = maximum(max(stop_gradient(on_prefix), 3, keep_dims), max(stop_gradient(on_own), 3, keep_dims));
  const Tensor prefix_weights = exp(on_prefix - top);
  const Tensor own_weights = exp(on_own - top);
  const Tensor scale = 1 / (sum(prefix_weights, 3, keep_dims) + sum(own_weights, 3, keep_dims));
  return scale * (einsum("sghpn,ghep->sghen", {prefix_weights, prefix.value}) +
                  einsum("sghtn,tghen->sghen", {own_weights, own.value}));
}

} // namespace halograd::cost::network
