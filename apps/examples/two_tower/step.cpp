// Predicts whether a user rates a film 4 or more. Ids are hashed, so the file's own numbers serve as they are.

#include "apps/examples/two_tower/ratings.h"
#include "halograd/dsl.h"

using namespace halograd;

Step two_tower(const std::string& name, GradientNormalization normalization) {
  constexpr std::int64_t rows = 1 << 18;
  constexpr std::int64_t width = 32;
  Step step(name);
  const Tensor user = step.input("user", {ratings::batch}, i64);
  const Tensor film = step.input("film", {ratings::batch}, i64);
  const Tensor genres = step.input("genres", {ratings::batch, ratings::most_genres}, i64);
  const Tensor liked = step.input("liked", {ratings::batch});

  // Rows start small, so that one which training never meets says little.
  const auto table = [&](const char* table_name, const Shape& shape) {
    return step.parameter(table_name, shape, init::normal(0.01));
  };
  const auto tower = [&](const char* tower_name, const Tensor& features) {
    const Scope scope = step.scope(tower_name);
    return nn::linear(step, "fc2", relu(nn::linear(step, "fc1", features, 64)), width);
  };
  const EmbeddingOptions hashed{.hashed = true};
  const Tensor taste = tower("user", embedding(user, table("users.weight", {rows, width}), hashed));
  const Tensor own = embedding(film, table("films.weight", {rows, width}), hashed);
  const Tensor kinds =
      embedding_bag(genres, table("genres.weight", {4096, width}), {.padding_id = ratings::no_genre, .hashed = true});
  const Tensor appeal = tower("film", concat({own, kinds}, 1));
  const Tensor user_bias = embedding(user, table("users.bias", {rows}), hashed);
  const Tensor logit = sum(taste * appeal, 1) + user_bias + embedding(film, table("films.bias", {rows}), hashed);

  const Tensor probability = sigmoid(logit);
  step.output("probability", probability);
  step.metric("entropy", normalized_entropy(probability, liked));
  step.metric("auc", auc(probability, liked));
  step.minimize(binary_cross_entropy_with_logits(logit, liked), RowwiseAdagrad{.learning_rate = 0.02, .epsilon = 1e-6},
                {.normalization = normalization});
  return step;
}

int main(int argc, char** argv) {
  return step_main(argc, argv, [&] {
    const std::string name = std::filesystem::path(argv[1]).stem();
    return two_tower(name, name.ends_with("mean") ? GradientNormalization::Mean : GradientNormalization::Sum);
  });
}
