// The tutorial's app. It exits with 1 unless the model learns and survives a save and a load.

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <numbers>
#include <random>
#include <vector>

#include "rings.h"

struct Batch {
  std::vector<float> x;
  std::vector<std::int32_t> label;
};

/// Points near the circles of radius 1, 2 and 3.
Batch draw(int examples, std::mt19937& random) {
  std::uniform_real_distribution<float> turn(0, 2 * std::numbers::pi_v<float>);
  std::normal_distribution<float> noise(0, 0.1F);
  Batch batch;
  for (int i = 0; i < examples; ++i) {
    const auto ring = static_cast<std::int32_t>(random() % 3);
    const float radius = static_cast<float>(ring + 1) + noise(random);
    const float angle = turn(random);
    batch.x.insert(batch.x.end(), {radius * std::cos(angle), radius * std::sin(angle)});
    batch.label.push_back(ring);
  }
  return batch;
}

int main() try {
  std::mt19937 random(1);

  Rings model;
  for (int epoch = 1; epoch <= 5; ++epoch) {
    if (epoch == 5) model.set_learning_rate(0.002F);
    for (int i = 0; i < 200; ++i) {
      const Batch batch = draw(64, random);
      model.step(batch.x, batch.label);
    }
    const auto metrics = model.train_metrics();
    std::printf("epoch %d: loss %.3f, accuracy %.3f\n", epoch, metrics.loss, metrics.accuracy);
  }

  const Batch test = draw(50, random);
  model.evaluate(test.x, test.label);
  const float accuracy = model.evaluate_metrics().accuracy;
  std::vector<std::int32_t> predicted(50);
  model.predict(test.x, predicted);

  model.save("rings.safetensors");
  Rings restored;
  restored.load("rings.safetensors");
  std::vector<std::int32_t> again(50);
  restored.predict(test.x, again);

  std::printf("test accuracy %.3f; the restored model %s\n", accuracy, again == predicted ? "agrees" : "differs");
  return accuracy >= 0.95F && again == predicted ? 0 : 1;
} catch (const halograd::RuntimeError& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
