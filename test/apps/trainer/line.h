#pragma once

// A regression on a line, small enough for the tests of whole training workflows.

#include <random>

#include <fmt/core.h>

#include "halograd/dsl.h"
#include "test/support/reference.h"

namespace halograd::test {

/// Writes line.step, which takes batches of 4.
inline void write_line_step(const Optimizer& optimizer, const MinimizeOptions& options = {}) {
  Step step("line");
  const Tensor p = nn::linear(step, "out", step.input("x", {4, 2}), 1);
  step.output("p", p);
  step.minimize(mse_loss(p, step.input("y", {4, 1})), optimizer, options);
  save_step(step, "line.step");
}

/// Writes line.csv, in which y is `slope` times x1.
inline void write_line_data(int rows, double slope = 1) {
  std::mt19937 random(rows);
  std::normal_distribution<double> normal;
  std::string text = "x1,x2,y\n";
  for (int i = 0; i < rows; ++i) {
    const double x = normal(random);
    text += fmt::format("{:.5f},{:.5f},{}\n", x, normal(random), slope * x);
  }
  write_file("line.csv", text);
}

inline Words on_line(const std::string& command, const Words& flags = {}) {
  return Words{command, "line.step", "--data", "line.csv"} + flags;
}

} // namespace halograd::test
