#include <catch2/catch.hpp>

#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using backend::Winograd;

namespace {

backend::Target with(Winograd choice) {
  backend::Target target = backend::make_target();
  target.winograd = choice;
  return target;
}

/// The image is trained too, so that there are both gradients.
Step convolution(const Shape& image, std::int64_t outputs, const nn::ConvLayerOptions& options,
                 std::int64_t window = 3) {
  Step step("convolution");
  const Tensor x = step.input("x", image) * step.parameter("gain", {image[1], 1, 1}, init::normal());
  const Tensor y = nn::conv2d(step, "conv", x, outputs, window, options);
  step.output("y", y);
  step.minimize(mean(square(y - 1)), Sgd{.learning_rate = 0.1});
  return step;
}

double multiplications(const Step& step, Winograd choice) {
  const backend::Plan plan = backend::make_plan(step.program(), with(choice), {"train"});
  double total = 0;
  for (const backend::Action& action : plan.entries.back().actions) {
    if (action.kernel < 0 || plan.kernels[action.kernel].factors().empty()) continue;
    const backend::Kernel& kernel = plan.kernels[action.kernel];
    total += kernel.points(kernel.all_axes()) * static_cast<double>(action.slices);
  }
  return total;
}

} // namespace

TEST_CASE("Winograd's method gives a convolution and both gradients, with any border and whole or ragged tiles") {
  const auto [height, width, padding, seed] =
      GENERATE(table<int, int, int, int>({{8, 8, 1, 0}, {7, 10, 1, 1}, {10, 6, 0, 0}, {5, 6, 2, 2}}));
  const Step step = convolution({3, 5, height, width}, 6, {.padding = padding});
  CHECK(multiplications(step, Winograd::Always) < 0.6 * multiplications(step, Winograd::Never));
  Compiled compiled(step, with(Winograd::Always), drawing(seed), {.entries = {"train"}});
  require_agreement(step, compiled, 2, -1, 2e-5);
}

TEST_CASE("Winograd's method gives a transposed convolution") {
  Step step("transposed");
  const Tensor y = conv_transpose2d(step.input("x", {2, 3, 6, 6}), step.parameter("w", {3, 4, 3, 3}, init::normal()));
  step.output("y", y);
  step.minimize(mean(square(y)), Sgd{});
  CHECK(multiplications(step, Winograd::Always) < 0.6 * multiplications(step, Winograd::Never));
  Compiled compiled(step, with(Winograd::Always), drawing(0), {.entries = {"train"}});
  require_agreement(step, compiled, 2, -1, 2e-5);
}

TEST_CASE("Winograd's method leaves other windows alone") {
  const auto is_unchanged = [](const Step& step) {
    return multiplications(step, Winograd::Always) == multiplications(step, Winograd::Never);
  };
  CHECK(is_unchanged(convolution({2, 4, 12, 12}, 4, {}, 5)));
  CHECK(is_unchanged(convolution({2, 4, 12, 12}, 4, {.stride = 2})));
  CHECK(is_unchanged(convolution({2, 4, 12, 12}, 4, {.dilation = 2})));
  CHECK(is_unchanged(convolution({2, 4, 12, 12}, 4, {.groups = 2})));
}

TEST_CASE("Winograd's method is used where its transforms are small beside the products") {
  const auto saving = [](const Shape& image, std::int64_t outputs) {
    const Step step = convolution(image, outputs, {.padding = 1});
    return multiplications(step, Winograd::Never) / multiplications(step, Winograd::WhereFaster);
  };
  CHECK(saving({16, 48, 24, 24}, 48) == Approx(4).epsilon(0.01));
  CHECK(saving({16, 3, 24, 24}, 48) == 1);
  CHECK(saving({1, 256, 4, 4}, 256) == 1);
}

TEST_CASE("a convolution of masks or signs stays exact") {
  Step step("exact");
  const auto signs = [](const Tensor& values) { return select(values > 0, 1.0, -1.0); };
  const Tensor x = step.input("x", {8, 32, 8, 8});
  const Tensor weights = step.parameter("w", {32, 32, 3, 3}, init::normal());
  step.output("seen", conv2d(cast(x > 0.995, f32), ones({32, 32, 3, 3}), {}, {.padding = 1}) > 0);
  step.output("is_even", conv2d(signs(x), signs(weights), {}, {.padding = 1}) == 0);
  Compiled compiled(step, with(Winograd::WhereFaster), drawing(0));
  require_agreement(step, compiled, 1);
}

TEST_CASE("a tile takes a transform's square whole") {
  const backend::Target target = with(Winograd::Always);
  const backend::Plan plan = backend::make_plan(convolution({2, 32, 14, 14}, 32, {.padding = 1}).program(), target);
  int transforms = 0;
  for (const backend::Kernel& kernel : plan.kernels) {
    const auto is_point = [](const backend::Kernel::Axis& axis) { return axis.extent == 6; };
    if (kernel.type() != "map" || std::ranges::count_if(kernel.axes, is_point) != 2) continue;
    const auto spans = [](const backend::Decision& d) { return d.name.starts_with("tile") && d.value == 6; };
    CHECK(std::ranges::count_if(default_schedule(kernel, target), spans) == 2);
    ++transforms;
  }
  CHECK(transforms >= 4);
}

TEST_CASE("Winograd's method keeps a window of zeros on the kink of a ReLU") {
  Step step("background");
  const Tensor y =
      relu(nn::conv2d(step, "conv", step.input("x", {2, 4, 14, 14}), 5, 3, {.padding = 1, .bias_init = init::zeros()}));
  step.minimize(mean(square(y - 1)), Sgd{.learning_rate = 1});
  Arrays inputs = random_inputs(step.program().entry("train"), 3);
  for (std::size_t i = 0; i < inputs["x"].elements.size(); ++i) inputs["x"].elements[i].real *= i % 97 == 0 ? 1 : 0;
  CHECK(multiplications(step, Winograd::Always) < 0.6 * multiplications(step, Winograd::Never));
  Compiled compiled(step, with(Winograd::Always), drawing(GENERATE(0, 1)), {.entries = {"train"}});
  Interpreter interpreter(step.program());
  compiled.run("train", inputs);
  interpreter.run("train", inputs);
  require_close(compiled.get("conv.bias").values(), interpreter.variables.at("conv.bias").values());
}
