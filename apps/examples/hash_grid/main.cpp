// Fits a picture of the Mandelbrot set with a hash grid. Exits with 1 if the fit is poor.

#include <cmath>
#include <complex>
#include <cstdio>
#include <random>

#include "hash_grid.h"

namespace {

constexpr int side = 128;

struct Pixels {
  std::vector<float> points;
  std::vector<float> colours;

  void add(int column, int row) {
    const float x = (static_cast<float>(column) + 0.5F) / side;
    const float y = (static_cast<float>(row) + 0.5F) / side;
    const std::complex<float> c(3 * x - 2.2F, 3 * y - 1.5F);
    float escape = 0;
    std::complex<float> z;
    while (escape < 24 && std::norm(z) < 4) {
      z = z * z + c;
      ++escape;
    }
    points.insert(points.end(), {x, y});
    colours.insert(colours.end(), {escape / 24, std::sqrt(escape / 24), 0.5F + 0.5F * std::cos(escape / 4)});
  }
};

/// Peak signal to noise, in decibels, over every pixel.
double quality(HashGrid& model) {
  for (int row = 0; row < side; ++row) {
    Pixels line;
    for (int column = 0; column < side; ++column) line.add(column, row);
    model.evaluate(line.points, line.colours);
  }
  return -10 * std::log10(model.evaluate_metrics().loss);
}

} // namespace

int main() try {
  HashGrid model;
  const double before = quality(model);
  std::mt19937 random(0);
  for (int step = 0; step < 2000; ++step) {
    Pixels batch;
    for (int i = 0; i < 1024; ++i) {
      const auto pixel = static_cast<int>(random() % (std::size_t{side} * side));
      batch.add(pixel % side, pixel / side);
    }
    model.step(batch.points, batch.colours);
  }
  const double after = quality(model);
  std::printf("peak signal to noise: %.1f dB untrained, %.1f dB trained\n", before, after);
  return after > 30 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
