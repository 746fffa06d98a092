#include <catch2/catch.hpp>

#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;

namespace {

void check_maths(const backend::Target& target, DType type = f32) {
  std::vector<double> points = {0, INFINITY, -INFINITY, NAN};
  for (int i = -6000; i < 6000; ++i)
    points.insert(points.end(), {i / 500.0, i / 70.0, std::exp2(i / 50.0), -std::exp2(i / 50.0)});
  const auto rounded = [&](double x) { return type == f32 ? static_cast<float>(x) : x; };
  for (int i = -700; i < 720 && type == f64; ++i) points.insert(points.end(), {i + 0.3, std::exp2(1.4 * i)});
  for (double& x : points) x = rounded(x);

  Step step("maths");
  const Tensor x = step.fixed_input("x", {points.size()}, type);
  const std::map<std::string, Tensor> functions = {
      {"exp", exp(x)}, {"expm1", expm1(x)},     {"log", log(x)},   {"log1p", log1p(x)},      {"tanh", tanh(x)},
      {"erf", erf(x)}, {"sigmoid", sigmoid(x)}, {"relu", relu(x)}, {"max", maximum(x, 0)},   {"min", minimum(1, x)},
      {"sin", sin(x)}, {"cos", cos(x)},         {"atan", atan(x)}, {"atan2", atan2(0.75, x)}};
  for (const auto& [name, y] : functions) {
    // In f64 these call NVIDIA's own functions, and the stand-in for its driver runs no calls.
    if (type == f32 || target.halide.find("cuda") == std::string::npos || (name != "sin" && name != "cos"))
      step.output(name, y);
  }
  const Arrays inputs = {{"x", Array::of(type, points)}};
  const Arrays got = Compiled(step, 0, target).run("predict", inputs);
  for (const auto& [name, exact] : Interpreter(step.program()).run("predict", inputs)) {
    double worst = 0;
    double largest = 0;
    for (std::size_t i = 0; i < points.size(); ++i) {
      const double a = got.at(name).elements[i].real;
      const double b = exact.elements[i].real;
      if (a == rounded(b) || (std::isnan(a) && std::isnan(b))) continue;
      const double error = std::abs(a - b) / std::max(std::abs(b), type == f32 ? 1e-30 : 1e-290);
      worst = std::max(worst, std::isnan(error) ? INFINITY : error);
      largest = std::max(largest, std::abs(a));
    }
    CAPTURE(name, target.halide);
    CHECK(worst < (type == f32 ? 6e-7 : 1e-15));
    if (name == "tanh" || name == "erf" || name == "sigmoid") CHECK(largest <= 1);
  }
}

} // namespace

TEST_CASE("vector maths functions keep their error bounds and special values", "[gpu]") { check_maths(usual_target()); }

TEST_CASE("f64 has maths functions of its own accuracy", "[gpu]") { check_maths(usual_target(), f64); }

TEST_CASE("vector maths functions keep their error bounds without fused multiply-adds") {
  const backend::Target target = backend::make_target("x86-64-linux-sse41");
  if (target.runs_here) return check_maths(target);
  WARN("skipped: there is no processor for SSE4.1");
}
