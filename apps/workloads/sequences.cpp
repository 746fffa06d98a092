#include "apps/workloads/sequences.h"

#include "halograd/dsl.h"

namespace workloads {

using namespace halograd;

namespace {

using Tensors = std::vector<Tensor>;

Tensor classified(Step& step, const Tensor& states) {
  return cross_entropy(nn::linear(step, "head", mean(states, 1), 6), step.input("label", {states.dim(0)}, i32));
}

Tensor unrolled(Step& step, const Tensor& x) {
  const Tensor projected = nn::linear(step, "in", x, 64);
  const Tensor weight = step.parameter("weight", {64, 64}, init::uniform(-0.1, 0.1));
  Tensors states{tanh(pick(projected, 1, 0))};
  for (std::int64_t time = 1; time < x.dim(1).capacity(); ++time)
    states.push_back(tanh(pick(projected, 1, time) + linear(states.back(), weight)));
  return stack(states, 1);
}

/// Masses that are joined by springs, whose forces are the gradient of their energy.
Tensor springs(Step& step, std::int64_t length, std::int64_t batch, bool unrolls) {
  constexpr int masses = 64;
  constexpr int edges = 192;
  const Tensor start = step.input("start", {batch, masses, 3});
  const Tensor ends = step.fixed_input("ends", {2, edges}, i32);
  const Tensor stiffness = step.parameter("stiffness", {edges}, init::ones());
  const auto advance = [&](const Tensors& state, const Tensors&) {
    const Tensor& place = state[0];
    const Tensor span = compute({place.dim(0), edges, 3}, [&](const Index& b, const Index& e, const Index& k) {
      return place(b, ends(0, e), k) - place(b, ends(1, e), k);
    });
    const Tensor energy = 0.5 * sum(stiffness * square(sqrt(sum(square(span), 2) + 0.01) - 0.5));
    const Tensor speed = 0.99 * state[1] - 0.01 * grad(energy, place);
    return Scanned{{place + 0.01 * speed, speed}, {}};
  };
  Tensors state{start, zeros(start.shape())};
  for (std::int64_t time = 0; unrolls && time < length; ++time) state = advance(state, {}).carries;
  return mse_loss((unrolls ? state : scan(state, length, advance).carries)[0], step.input("goal", start.shape()));
}

Tensor encoder(Step& step, const Tensor& tokens) {
  constexpr int width = 128;
  Tensor x = nn::embedding(step, "tokens", tokens, 256, width);
  x += nn::embedding(step, "places", arange(tokens.dim(1)), 256, width);
  for (int layer = 0; layer < 2; ++layer) {
    const Scope scope = step.scope("layer");
    const auto heads = [&](const char* name) {
      return transpose(reshape(nn::linear(step, name, x, width), {x.dim(0), x.dim(1), 4, width / 4}), 1, 2);
    };
    const Tensor q = heads("q");
    const Tensor k = heads("k");
    const Tensor mixed = reshape(transpose(attention(q, k, heads("v")), 1, 2), x.shape());
    x = nn::layer_norm(step, "norm", x + nn::linear(step, "out", mixed, width));
    x = nn::layer_norm(step, "norm", x + nn::linear(step, "down", gelu(nn::linear(step, "up", x, 4 * width)), width));
  }
  return x;
}

Tensor loss_of(Step& step, std::string_view name, std::int64_t length, std::int64_t batch) {
  if (name.ends_with("springs")) return springs(step, length, batch, name != "springs");
  if (name.ends_with("encoder"))
    return classified(
        step,
        encoder(step, step.input("tokens", {batch, name == "encoder" ? length : step.axis("time", length)}, i32)));
  const Tensor x = step.input("x", {batch, length, 6});
  if (name == "lstm") return classified(step, nn::lstm(step, "body", x, 128, {.layers = 2}));
  if (name == "gru") return classified(step, nn::gru(step, "body", x, 128, {.layers = 2}));
  if (name == "unrolled") return classified(step, unrolled(step, x));
  throw Error("there is no step over sequences named '" + std::string(name) + "'");
}

} // namespace

Step over_sequence(std::string_view name, std::int64_t length, std::int64_t batch) {
  Step step(name);
  const Tensor loss = loss_of(step, name, length, batch);
  step.minimize(loss,
                name.starts_with("unrolled") ? Optimizer(Sgd{.learning_rate = 0.01}) : AdamW{.learning_rate = 1e-3});
  return step;
}

} // namespace workloads
