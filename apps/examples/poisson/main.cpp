// Solves u'' = f for the f whose solution is sin(pi x) + sin(3 pi x) / 9. Exits with 1 unless the mean squared residual
// falls to 1e-8, at points between those that it was trained on.

#include <cmath>
#include <cstdio>
#include <numbers>
#include <vector>

#include "poisson.h"

namespace {

constexpr int points = 128;
constexpr double pi = std::numbers::pi;

struct Grid {
  Grid(double first, double spacing) {
    for (int i = 0; i < points; ++i) {
      const double at = x.emplace_back(first + spacing * i);
      source.push_back(-pi * pi * (std::sin(pi * at) + std::sin(3 * pi * at)));
      solution.push_back(std::sin(pi * at) + std::sin(3 * pi * at) / 9);
    }
  }

  std::vector<double> x;
  std::vector<double> source;
  std::vector<double> solution;
};

} // namespace

int main() try {
  constexpr double wanted = 1e-8;
  const Grid training(0, 1.0 / (points - 1));
  const Grid between(0.5 / points, 1.0 / points);
  Poisson model;
  double residual = INFINITY;
  for (int calls = 0; calls < 100'000 && residual > wanted;) {
    for (int i = 0; i < 1000; ++i, ++calls) model.step(training.x, training.source);
    residual = model.evaluate(between.x, between.source).loss;
    std::printf("call %6d: mean squared residual %.2e\n", calls, residual);
  }
  std::vector<double> u(points);
  model.predict(between.x, u);
  double worst = 0;
  for (int i = 0; i < points; ++i) worst = std::max(worst, std::abs(u[i] - between.solution[i]));
  std::printf("largest error of the solution: %.2e\n", worst);
  return residual <= wanted ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
