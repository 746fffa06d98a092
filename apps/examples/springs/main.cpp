// Recovers the stiffness of each spring of a truss, and its damping, from how it swings. Exits with 1 unless all of
// them come out within 2%.

#include <array>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "springs.h"

int main() try {
  constexpr std::array<std::int32_t, 9> from = {0, 1, 2, 3, 4, 0, 1, 2, 3};
  constexpr std::array<std::int32_t, 9> to = {1, 2, 3, 4, 5, 2, 3, 4, 5};
  const std::vector<float> stiffness = {2.0F, 1.5F, 0.7F, 2.5F, 1.2F, 0.8F, 1.8F, 2.2F, 1.4F};
  const std::vector<float> damping = {0.4F};
  Springs truth;
  truth.set("stiffness", stiffness);
  truth.set("damping", damping);

  Springs model;
  std::mt19937 random(0);
  std::normal_distribution<float> push(0, 0.12F);
  std::vector<float> observed(std::size_t{500} * 6 * 2);
  for (int trial = 1; trial <= 400; ++trial) {
    std::vector<float> start; // a strip of equal triangles, pushed out of shape
    for (int mass = 0; mass < 6; ++mass) {
      start.push_back(0.5F * static_cast<float>(mass) + push(random));
      start.push_back(0.866F * static_cast<float>(mass % 2) + push(random));
    }
    truth.predict(start, from, to, observed);
    const float loss = model.step(start, from, to, observed).loss;
    if (trial % 100 == 0) std::printf("trial %4d: squared error %.2e\n", trial, loss);
  }

  float worst = 0;
  for (const auto& [name, wanted] : {std::pair("stiffness", stiffness), std::pair("damping", damping)}) {
    const std::vector<float> found = model.get<float>(name);
    for (std::size_t i = 0; i < found.size(); ++i) {
      std::printf("%s %zu: %.3f, and in truth %.3f\n", name, i, found[i], wanted[i]);
      worst = std::max(worst, std::abs(found[i] / wanted[i] - 1));
    }
  }
  return worst < 0.02F ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
