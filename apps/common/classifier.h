#pragma once

// The main program of an app that trains a generated classifier on Fashion-MNIST.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <random>
#include <span>
#include <string>

#include "apps/common/fashion_mnist.h"

namespace fashion_mnist {

/// Calls `use(pixels, labels)` for each batch of the examples in this order, with pixels from 0 to 1.
template <class Use> void for_each_batch(const Examples& examples, std::span<const std::size_t> order, const Use& use) {
  constexpr std::size_t batch = 64;
  std::vector<float> x;
  std::vector<std::int32_t> labels;
  for (std::size_t first = 0; first < order.size(); first += batch) {
    labels.resize(std::min(batch, order.size() - first));
    x.resize(labels.size() * pixels);
    for (std::size_t i = 0; i < labels.size(); ++i) {
      const std::uint8_t* image = &examples.images[order[first + i] * pixels];
      std::transform(image, image + pixels, &x[i * pixels], [](float pixel) { return pixel * (1.0F / 255); });
      labels[i] = examples.labels[order[first + i]];
    }
    use(x, labels);
  }
}

inline std::vector<std::size_t> in_order(const Examples& examples) {
  std::vector<std::size_t> order(examples.labels.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

template <class Model> void train(const std::filesystem::path& folder, int epochs) {
  const Examples training = load(folder, "train");
  const Examples test = load(folder, "t10k");
  Model model;
  const float first_rate = model.get("learning_rate")[0];
  std::vector<std::size_t> order = in_order(training);
  std::mt19937 random(0);
  std::chrono::duration<double, std::micro> in_steps{};
  int steps = 0;
  float accuracy = 0;
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    // A smaller rate in the last epoch lets the weights settle.
    model.set_learning_rate(epoch == epochs && epochs > 1 ? first_rate / 4 : first_rate);
    std::shuffle(order.begin(), order.end(), random);
    for_each_batch(training, order, [&](std::span<const float> x, std::span<const std::int32_t> labels) {
      const auto start = std::chrono::steady_clock::now();
      model.step(x, labels);
      in_steps += std::chrono::steady_clock::now() - start;
      ++steps;
    });
    for_each_batch(test, in_order(test), [&](const auto& x, const auto& labels) { model.evaluate(x, labels); });
    accuracy = model.evaluate_metrics().accuracy;
    std::printf("epoch %2d: training loss %.4f, test accuracy %.2f%%\n", epoch, model.train_metrics().loss,
                100 * accuracy);
    std::fflush(stdout);
  }
  std::printf("test accuracy %.2f%% after %d epochs; %.1f us a step\n", 100 * accuracy, epochs,
              in_steps.count() / steps);
}

template <class Model> int main(int argc, char** argv, int default_epochs) {
  char* end = nullptr;
  const long epochs = argc > 2 ? std::strtol(argv[2], &end, 10) : default_epochs;
  if (argc > 3 || (argc > 1 && argv[1][0] == '-') || epochs < 1 || epochs > 1000000 ||
      (end != nullptr && *end != '\0')) {
    std::fprintf(stderr, "usage: %s [FOLDER [EPOCHS]]\nThe defaults are %s and %d.\n", argv[0], debian_folder,
                 default_epochs);
    return 2;
  }
  try {
    train<Model>(argc > 1 ? argv[1] : debian_folder, static_cast<int>(epochs));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}

} // namespace fashion_mnist
