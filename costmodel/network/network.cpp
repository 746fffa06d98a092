// The cost model's entry points. Their batch axis counts the suffix's tokens, so short sentences cost less.

#include <iostream>

#include "backends/export/library.h"
#include "backends/link/compile.h"
#include "costmodel/network/transformer.h"

namespace halograd::cost::network {
namespace {

/// Differences of log time much smaller than this are mostly noise, and count as ties.
constexpr double rank_temperature = 0.06;
constexpr double pair_loss_share = 0.5;
constexpr double winner_loss_share = 0.3;
constexpr double time_loss_share = 0.2;
constexpr double spread_loss_share = 0.03;
constexpr double policy_loss_share = 0.05;

/// The cross-entropy of which schedule is a group's fastest. The floor keeps one lucky timing from ruling a batch.
Tensor winner_loss(const Tensor& cost, const Tensor& target, const Tensor& present) {
  const auto odds = [&](const Tensor& x) { return softmax(-2 * x / rank_temperature - 1e4 * (1 - present), 1); };
  return -mean(sum(odds(target) * log(odds(cost) + 1e-4), 1));
}

/// `cost` and `target` are log times, and each pair in a group counts by how clearly its measurements differ.
/// `importance` is 0 for an empty place.
Tensor cost_loss(const Tensor& cost, const Tensor& target, const Tensor& importance) {
  const auto pairs = [](const Tensor& x) { return (unsqueeze(x, 2) - unsqueeze(x, 1)) / rank_temperature; };
  const Tensor present = cast(importance > 0, f32);
  const Tensor weights = unsqueeze(importance, 2) * unsqueeze(present, 1);
  const Tensor disorder =
      binary_cross_entropy_with_logits(pairs(cost), sigmoid(pairs(target)), {.reduction = Reduction::None});
  const Tensor error = huber_loss(cost, target, 0.2, Reduction::None) / 0.2;
  return pair_loss_share * sum(weights * disorder) / sum(weights) +
         winner_loss_share * winner_loss(cost, target, present) + time_loss_share * sum(present * error) / sum(present);
}

/// The surprise at each error under a Laplace distribution. Errors count from the mean of a group's, weighted by
/// `reference`, because a search needs to know a schedule's time only beside another's.
Tensor spread_loss(const Tensor& log_spread, const Tensor& errors, const Tensor& reference, const Tensor& importance) {
  const Tensor distance = stop_gradient(abs(errors - sum(reference * errors, 1, keep_dims)));
  const Tensor weights = importance * (1 - reference);
  return sum(weights * (distance * exp(-log_spread) + log_spread)) / (sum(weights) + 1e-3);
}

class Network {
public:
  Network() : table_(step_.parameter("table", {table_rows, width}, init::zeros())) {
    for (int layer = 0; layer < layers; ++layer) {
      const Scope scope = step_.scope(std::to_string(layer));
      layers_.emplace_back(step_);
    }
    add_training();
    const Prefix cached = add_reading();
    add_scoring(cached);
    add_writing(cached);
  }

  const Step& step() const { return step_; }

private:
  /// All that a suffix needs of its prefix.
  struct Prefix {
    std::vector<Heads> layers;
    Tensor mask;
  };

  Prefix read_prefix(const std::string& name, int count) {
    const Tensor rows = step_.fixed_input(name + "_rows", {count, prefix_tokens, bag}, i32);
    const Tensor weights = step_.fixed_input(name + "_weights", {count, prefix_tokens, bag});
    Prefix prefix{.mask = step_.fixed_input(name + "_mask", {count, prefix_tokens})};
    Tensor x = transpose(compute({count, prefix_tokens, width}, [&](Index g, Index p, Index d) {
      return sum(bag, [&](Index k) { return weights(g, p, k) * table_(rows(g, p, k), d); });
    }));
    for (const Layer& layer : layers_)
      x = layer.finish(x, prefix_attention(prefix.layers.emplace_back(layer.heads_of(x)), prefix.mask));
    return prefix;
  }

  Tensor embed(const Tensor& rows, const Tensor& weights) const {
    return transpose(compute({rows.dim(0), rows.dim(1), rows.dim(2), width}, [&](Index s, Index g, Index n, Index d) {
      return sum(bag, [&](Index k) { return weights(s, g, n, k) * table_(rows(s, g, n, k), d); });
    }));
  }

  /// The features of every token, and those of each suffix's last.
  std::pair<Tensor, Tensor> read_suffixes(const std::string& name, const Prefix& prefix, int count, int each) {
    const Tensor rows = step_.input(name + "_rows", {most_suffix_tokens, count, each, bag}, i32);
    Tensor x = embed(rows, step_.input(name + "_weights", {most_suffix_tokens, count, each, bag}));
    for (int i = 0; i < layers; ++i) {
      x = layers_[i].finish(x, suffix_attention(prefix.layers[i], prefix.mask, layers_[i].heads_of(x),
                                                [](Index s, Index t) { return t <= s; }));
    }
    const Tensor tokens = norm_(x);
    return {tokens,
            einsum("sgn,sgdn->gdn", {step_.input(name + "_is_last", {most_suffix_tokens, count, each}), tokens})};
  }

  /// An untrained head says 8%, and no head says less than the noise of a good timing.
  Tensor log_spread(const Tensor& last) const { return log(0.005 + 0.075 * exp(squeeze(spread_head_(last), 1))); }

  void add_training() {
    const Prefix prefix = read_prefix("prefix", groups);
    const auto [tokens, last] = read_suffixes("suffix", prefix, groups, members);
    const Tensor next = step_.input("next_class", {most_suffix_tokens, groups, members}, i32);
    const Tensor next_weight = step_.input("next_weight", {most_suffix_tokens, groups, members});
    const Tensor target = step_.fixed_input("target", {groups, members});
    const Tensor importance = step_.fixed_input("importance", {groups, members});
    const Tensor reference = step_.fixed_input("reference", {groups, members});
    const Tensor cost = squeeze(cost_head_(last), 1);
    const Tensor surprise = cross_entropy(transpose(next_head_(tokens)), next, {.reduction = Reduction::None});
    const Tensor loss = cost_loss(cost, target, importance) +
                        spread_loss_share * spread_loss(log_spread(last), cost - target, reference, importance) +
                        policy_loss_share * sum(next_weight * surprise) / (sum(next_weight) + 1);
    step_.entry("train").minimize(loss, AdamW{.beta2 = 0.99, .epsilon = 1e-7, .weight_decay = 0.05}, {.clip_norm = 1});
  }

  /// "read" puts one prefix's keys and values into the cache.
  Prefix add_reading() {
    const Prefix fresh = read_prefix("context", 1);
    Entry entry = step_.entry("read");
    const auto kept = [&](const char* name, const Tensor& value) {
      Tensor cache = step_.state(name, value.shape());
      entry.assign(cache, value);
      return cache;
    };
    Prefix cached{.mask = kept("cached_mask", fresh.mask)};
    for (const Heads& layer : fresh.layers)
      cached.layers.push_back({{}, kept("cached_keys", layer.key), kept("cached_values", layer.value)});
    return cached;
  }

  void add_scoring(const Prefix& cached) {
    const Tensor last = read_suffixes("scored", cached, 1, readers).second;
    Entry entry = step_.entry("score");
    entry.output("cost", squeeze(cost_head_(last), 1));
    entry.output("spread", exp(log_spread(last)));
  }

  /// "write" takes one more token of each suffix, and adds its keys and values to the cache.
  void add_writing(const Prefix& cached) {
    const Tensor rows = step_.fixed_input("token_rows", {1, 1, readers, bag}, i32);
    Tensor x = embed(rows, step_.fixed_input("token_weights", {1, 1, readers, bag}));
    const Tensor position = step_.fixed_input("position", {1}, i32);
    Entry entry = step_.entry("write");
    const auto extended = [&](const char* name, const Tensor& fresh) {
      const Tensor cache = step_.state(name, {most_suffix_tokens, 1, heads, head_width, readers});
      Tensor all = compute(cache.shape(), [&](Index t, Index g, Index h, Index e, Index n) {
        return select(t == position(0), fresh(0, g, h, e, n), cache(t, g, h, e, n));
      });
      entry.assign(cache, all);
      return all;
    };
    for (int i = 0; i < layers; ++i) {
      const Heads own = layers_[i].heads_of(x);
      const Heads all = {own.query, extended("written_keys", own.key), extended("written_values", own.value)};
      x = layers_[i].finish(
          x, suffix_attention(cached.layers[i], cached.mask, all, [&](Index, Index t) { return t <= position(0); }));
    }
    entry.output("next", transpose(next_head_(norm_(x))));
  }

  Step step_{"cost_network"};
  Tensor table_;
  Norm norm_{step_, "norm"};
  Dense cost_head_{step_, "cost", width, 1, 0.1};
  Dense spread_head_{step_, "spread", width, 1, 0.01};
  Dense next_head_{step_, "next", width, classes, 0.1};
  std::vector<Layer> layers_;
};

/// The default schedules, except that attention's products take their vectors along the members, as they are laid out
/// to. That makes them several times as fast.
std::vector<backend::Schedule> schedules_for(const backend::Plan& plan, const backend::Target& target) {
  std::vector<backend::Schedule> schedules;
  for (const backend::Kernel& kernel : plan.kernels) {
    const int last = kernel.spatial - 1;
    const auto has_members = [&](int factor) { return backend::has_axis(kernel.values[factor].axes, last); };
    const bool is_by_member = std::ranges::count_if(kernel.factors(), has_members) == 2;
    schedules.push_back(backend::ScheduleSpace(kernel, target).make([&](const backend::Choice& choice) {
      return is_by_member && choice.name == "vector" ? last : choice.preferred;
    }));
  }
  return schedules;
}

} // namespace
} // namespace halograd::cost::network

// The first stage of the build: compiles the cost model's network into a library. The
// halograd command cannot do that, because it links the result.
int main(int argc, char** argv) try {
  using namespace halograd;
  if (argc != 3) {
    std::cerr << "usage: compile-cost-network TARGET FOLDER\n";
    return 2;
  }
  backend::Target target = backend::make_target(argv[1]);
  if (!target.runs_here) target = backend::make_target();
  const backend::Plan plan = backend::make_plan(cost::network::Network().step().program(), target);
  backend::write_library({{plan, cost::network::schedules_for(plan, target), target}}, argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
