// Learns from two sensors whose readings arrive in packets of any length, and whose rhythm changes halfway. Each loss
// is from before the model has learned from that packet. Exits with 1 unless it ends far better than repeating the last
// reading.

#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "forecaster.h"

int main() try {
  constexpr int periods = 8;
  constexpr int packets = 250;
  Forecaster model;
  std::mt19937 random(0);
  std::normal_distribution<float> noise(0, 0.02F);
  std::vector<float> readings(2);
  double phase = 0;
  double error = 0;
  double naive_error = 0;
  for (int period = 0; period < periods; ++period) {
    error = naive_error = 0;
    for (int packet = 0; packet < packets; ++packet) {
      readings.erase(readings.begin(), readings.end() - 2); // the last reading starts the next call
      const int length = std::uniform_int_distribution(8, 64)(random);
      for (int i = 0; i < length; ++i) {
        phase += period < periods / 2 ? 0.3 : 0.5;
        for (const double value : {std::sin(phase), std::sin(0.37 * phase) * std::cos(phase)}) {
          readings.push_back(static_cast<float>(value) + noise(random));
          naive_error += std::pow(readings.back() - readings.end()[-3], 2) / (2 * length) / packets;
        }
      }
      error += model.step(readings, length + 1).loss / packets;
    }
    std::printf("after %4d packets: squared error %.4f, and %.4f for repeating the last reading\n",
                (period + 1) * packets, error, naive_error);
  }
  return error < naive_error / 10 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
