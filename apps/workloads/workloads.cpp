#include "apps/workloads/workloads.h"

#include <array>

#include "apps/examples/gpt/model.h"
#include "apps/examples/shortlist/model.h"

namespace workloads {

using namespace halograd;

namespace {

enum class Size : std::uint8_t { Full, Small };

template <std::size_t N> std::array<int, N> sized(Size size, std::array<int, N> full, std::array<int, N> small) {
  return size == Size::Full ? full : small;
}

void classify(Step& step, const Tensor& logits, const Optimizer& optimizer) {
  const Tensor label = step.input("label", {logits.dim(0)}, i32);
  step.output("logits", logits);
  step.metric("accuracy", accuracy(logits, label));
  step.minimize(cross_entropy(logits, label), optimizer);
}

void tiny(Step& step, Size size) {
  const auto [batch, inputs, hidden, outputs] = sized<4>(size, {32, 16, 64, 4}, {1, 5, 17, 3});
  Tensor x = step.input("x", {batch, inputs});
  x = tanh(nn::linear(step, "fc1", x, hidden));
  x = tanh(nn::linear(step, "fc2", x, hidden));
  const Tensor prediction = nn::linear(step, "fc3", x, outputs);
  step.output("prediction", prediction);
  step.minimize(mse_loss(prediction, step.input("y", {batch, outputs})), Adam{.learning_rate = 1e-3});
}

void mlp(Step& step, Size size) {
  const auto [batch, inputs, first, second] = sized<4>(size, {64, 784, 256, 128}, {7, 53, 31, 19});
  Tensor x = step.input("x", {batch, inputs});
  x = relu(nn::linear(step, "fc1", x, first));
  x = relu(nn::linear(step, "fc2", x, second));
  const Tensor logits = nn::linear(step, "fc3", x, 10);
  step.set_rate_multiplier("fc3.bias", 2);
  classify(step, logits, Sgd{.learning_rate = 0.01, .momentum = 0.9});
}

void cnn(Step& step, Size size) {
  const auto [batch, side, first, second, hidden] = sized<5>(size, {64, 28, 32, 64, 128}, {3, 11, 5, 7, 13});
  Tensor x = step.input("x", {batch, 1, side, side});
  x = max_pool2d(relu(nn::conv2d(step, "conv1", x, first, 3, {.padding = 1})), 2);
  x = max_pool2d(relu(nn::conv2d(step, "conv2", x, second, 3, {.padding = 1})), 2);
  x = relu(nn::linear(step, "fc1", flatten(x, 1), hidden));
  classify(step, nn::linear(step, "fc2", x, 10), Adam{.learning_rate = 1e-3});
}

void resnet(Step& step, Size size) {
  const auto [batch, side, width] = sized<3>(size, {32, 32, 32}, {3, 9, 5});
  const auto unit = [&](const char* name, const Tensor& x, std::int64_t channels, int stride = 1) {
    const Scope scope = step.scope(name);
    return nn::batch_norm(step, "bn",
                          nn::conv2d(step, "conv", x, channels, 3, {.stride = stride, .padding = 1, .bias = false}));
  };
  const auto residual = [&](const char* first, const char* second, const Tensor& x) {
    const std::int64_t channels = x.dim(1).capacity();
    return relu(x + unit(second, relu(unit(first, x, channels)), channels));
  };
  Tensor x = step.input("x", {batch, 3, side, side});
  x = residual("a1", "a2", relu(unit("stem", x, width)));
  x = residual("b1", "b2", relu(unit("down", x, std::int64_t{2} * width, 2)));
  classify(step, nn::linear(step, "fc", mean(x, {2, 3}), 10),
           Sgd{.learning_rate = 0.01, .momentum = 0.9, .weight_decay = 5e-4, .nesterov = true});
}

void gpt(Step& step, Size size) {
  const auto [batch, context, width, heads, layers, vocabulary] =
      sized<6>(size, {12, 64, 128, 4, 4, 65}, {3, 7, 18, 3, 2, 11});
  const Tensor logits =
      gpt::logits(step, step.input("tokens", {batch, context}, i32), {width, heads, layers, vocabulary});
  step.output("logits", logits);
  step.minimize(cross_entropy(logits, step.input("targets", {batch, context}, i32)), gpt::optimizer);
}

void two_tower(Step& step, Size size) {
  const auto [batch, rows, bag, width, hidden] = sized<5>(size, {256, 1'000'000, 16, 32, 64}, {5, 23, 3, 6, 9});
  std::vector<Tensor> towers;
  for (const char* side : {"user", "item"}) {
    const Tensor ids = step.input(side, {batch, bag}, i32);
    const Scope scope = step.scope(side);
    const Tensor pooled = nn::embedding_bag(step, "table", ids, rows, width, {.mode = BagMode::Sum});
    towers.push_back(nn::linear(step, "fc2", relu(nn::linear(step, "fc1", pooled, hidden)), width));
  }
  const Tensor logit = sum(towers[0] * towers[1], 1);
  step.output("probability", sigmoid(logit));
  step.minimize(binary_cross_entropy_with_logits(logit, step.input("click", {batch})),
                Adagrad{.learning_rate = 0.01, .epsilon = 1e-6});
}

void shortlist(Step& step, Size size) {
  const auto [batch, source_length, length, words, width, top, per_word] =
      sized<7>(size, {16, 16, 16, 32'000, 128, 500, 10}, {3, 4, 5, 97, 6, 4, 2});
  const Tensor source = step.input("source", {batch, source_length}, i32);
  const Tensor hidden = translation::decode(step, source, step.input("previous", {batch, length}, i32), words, width);
  const nn::Shortlist out = nn::shortlist(step, "out", hidden, words, step.input("next", {batch, length}, i32), source,
                                          step.state("lexicon", {words, per_word}, i32), {.top = top, .bias = false});
  step.output("word", argmax(out.full_logits));
  step.minimize(out.loss, Adagrad{.learning_rate = 0.01, .epsilon = 1e-6});
}

} // namespace

Step by_name(std::string_view name) {
  const std::map<std::string_view, void (*)(Step&, Size)> builders = {
      {"tiny", tiny},          {"mlp", mlp}, {"cnn", cnn}, {"resnet", resnet}, {"gpt", gpt}, {"two_tower", two_tower},
      {"shortlist", shortlist}};
  const std::string_view suffix = "_small";
  const bool small = name.ends_with(suffix);
  const auto found = builders.find(small ? name.substr(0, name.size() - suffix.size()) : name);
  if (found == builders.end()) throw Error("there is no workload '" + std::string(name) + "'");
  Step step{std::string(name)};
  found->second(step, small ? Size::Small : Size::Full);
  return step;
}

} // namespace workloads
