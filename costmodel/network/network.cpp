// Activations are [tokens, groups, features, members] for suffixes and [groups, features, tokens] for prefixes.
// The last axis fills the vectors, so that attention and norms need no shuffles.

#include <cmath>
#include <iostream>

#include "backends/export/library.h"
#include "backends/link/compile.h"
#include "costmodel/tokens/dimensions.h"
#include "halograd/dsl.h"

namespace halograd::cost::network {
namespace {

constexpr int head_width = width / heads;
/// Differences of log time much smaller than this are mostly noise, and count as ties.
constexpr double rank_temperature = 0.1;
constexpr double time_loss_share = 0.3;
constexpr double policy_loss_share = 0.05;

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

struct Sentences {
  Tensor prefix;
  Tensor suffix;
};

/// Queries, keys and values, with the features cut into heads.
struct Heads {
  Tensor query;
  Tensor key;
  Tensor value;
};

Tensor prefix_attention(const Heads& own) {
  const Tensor scores = einsum("ghes,ghet->ghts", {own.query, own.key});
  const Tensor seen = unsqueeze(arange(prefix_tokens), 1) <= arange(prefix_tokens);
  return einsum("ghts,ghet->ghes", {softmax(select(seen, scores, -INFINITY), 2), own.value});
}

/// One softmax over the whole prefix and over the suffix up to each token.
Tensor suffix_attention(const Heads& prefix, const Heads& own) {
  const Tensor on_prefix = einsum("sghen,ghep->sghpn", {own.query, prefix.key});
  const Tensor scores = einsum("sghen,tghen->sghtn", {own.query, own.key});
  const Tensor on_own = compute(scores.shape(), [&](Index s, Index g, Index h, Index t, Index n) {
    return select(t <= s, scores(s, g, h, t, n), -INFINITY);
  });
  const Tensor top = maximum(max(stop_gradient(on_prefix), 3, keep_dims), max(stop_gradient(on_own), 3, keep_dims));
  const Tensor prefix_weights = exp(on_prefix - top);
  const Tensor own_weights = exp(on_own - top);
  const Tensor scale = 1 / (sum(prefix_weights, 3, keep_dims) + sum(own_weights, 3, keep_dims));
  return scale * (einsum("sghpn,ghep->sghen", {prefix_weights, prefix.value}) +
                  einsum("sghtn,tghen->sghen", {own_weights, own.value}));
}

Sentences block(Step& step, const Sentences& x) {
  const Norm first_norm(step, "norm1");
  const Dense query(step, "query", width, width);
  const Dense key(step, "key", width, width);
  const Dense value(step, "value", width, width);
  const Dense project(step, "project", width, width, 0.2);
  const Norm second_norm(step, "norm2");
  const Dense up(step, "up", width, hidden);
  const Dense down(step, "down", hidden, width, 0.2);

  const auto heads_of = [&](const Tensor& tokens) {
    Shape shape = tokens.shape();
    shape[shape.size() - 2] = head_width;
    shape.insert(shape.end() - 2, heads);
    const Tensor normal = first_norm(tokens);
    return Heads{reshape(query(normal) / std::sqrt(head_width), shape), reshape(key(normal), shape),
                 reshape(value(normal), shape)};
  };
  const auto finish = [&](const Tensor& tokens, const Tensor& attended) {
    const Tensor mixed = tokens + project(reshape(attended, tokens.shape()));
    return mixed + down(silu(up(second_norm(mixed))));
  };
  const Heads prefix = heads_of(x.prefix);
  return {finish(x.prefix, prefix_attention(prefix)), finish(x.suffix, suffix_attention(prefix, heads_of(x.suffix)))};
}

Sentences embed(Step& step) {
  const Tensor table = step.parameter("table", {table_rows, width}, init::zeros());
  const Tensor prefix_rows = step.fixed_input("prefix_rows", {groups, prefix_tokens, bag}, i32);
  const Tensor prefix_weights = step.fixed_input("prefix_weights", {groups, prefix_tokens, bag});
  const Tensor rows = step.input("rows", {most_suffix_tokens, groups, members, bag}, i32);
  const Tensor weights = step.input("weights", {most_suffix_tokens, groups, members, bag});
  const Tensor prefix = compute({groups, prefix_tokens, width}, [&](Index g, Index p, Index d) {
    return sum(bag, [&](Index k) { return prefix_weights(g, p, k) * table(prefix_rows(g, p, k), d); });
  });
  const Tensor suffix = compute({rows.dim(0), groups, members, width}, [&](Index s, Index g, Index n, Index d) {
    return sum(bag, [&](Index k) { return weights(s, g, n, k) * table(rows(s, g, n, k), d); });
  });
  return {transpose(prefix), transpose(suffix)};
}

/// The pairwise ranking loss. `cost` and `target` are log times, and each pair in a group counts by how clearly its
/// measurements differ. `importance` is 0 for an empty place.
Tensor cost_loss(const Tensor& cost, const Tensor& target, const Tensor& importance) {
  const auto pairs = [](const Tensor& x) { return (unsqueeze(x, 2) - unsqueeze(x, 1)) / rank_temperature; };
  const Tensor present = cast(importance > 0, f32);
  const Tensor weights = unsqueeze(importance, 2) * unsqueeze(present, 1);
  const Tensor disorder =
      binary_cross_entropy_with_logits(pairs(cost), sigmoid(pairs(target)), {.reduction = Reduction::None});
  const Tensor error = huber_loss(cost, target, 0.2, Reduction::None) / 0.2;
  return sum(weights * disorder) / sum(weights) + time_loss_share * sum(present * error) / sum(present);
}

/// The causal transformer, with the entry points "train" and "score". Its batch axis counts the suffix's tokens, so
/// short sentences cost less.
Step make_step() {
  Step step("cost_network");
  Sentences x = embed(step);
  for (int layer = 0; layer < layers; ++layer) {
    const Scope scope = step.scope(std::to_string(layer));
    x = block(step, x);
  }
  const Tensor tokens = Norm(step, "norm")(x.suffix);
  const Dense cost_head(step, "cost", width, 1, 0.1);
  const Dense next_head(step, "next", width, classes, 0.1);

  const Shape each_token = {most_suffix_tokens, groups, members};
  const Tensor last = einsum("sgn,sgdn->gdn", {step.input("is_last", each_token), tokens});
  const Tensor cost = squeeze(cost_head(last), 1);
  Entry score = step.entry("score");
  score.output("cost", cost);
  score.output("next", transpose(next_head(last)));

  const Tensor next = step.input("next_class", each_token, i32);
  const Tensor next_weight = step.input("next_weight", each_token);
  const Tensor target = step.fixed_input("target", {groups, members});
  const Tensor importance = step.fixed_input("importance", {groups, members});
  const Tensor surprise = cross_entropy(transpose(next_head(tokens)), next, {.reduction = Reduction::None});
  const Tensor policy_loss = sum(next_weight * surprise) / (sum(next_weight) + 1);
  step.entry("train").minimize(cost_loss(cost, target, importance) + policy_loss_share * policy_loss,
                               AdamW{.beta2 = 0.99, .epsilon = 1e-7, .weight_decay = 0.05}, {.clip_norm = 1});
  return step;
}

} // namespace
} // namespace halograd::cost::network

// The first stage of the build: compiles the cost model's network into a library, with default schedules. The
// halograd command cannot do that, because it links the result.
int main(int argc, char** argv) try {
  using namespace halograd;
  if (argc != 3) {
    std::cerr << "usage: compile-cost-network TARGET FOLDER\n";
    return 2;
  }
  backend::Target target = backend::make_target(argv[1]);
  if (!target.runs_here) target = backend::make_target();
  const backend::Plan plan = backend::make_plan(cost::network::make_step().program(), target);
  backend::write_library({{plan, default_schedules(plan, target), target}}, argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
