// Operators and their gradients beside PyTorch's, which record_pytorch.py has recorded for the same cases.

#include "test/support/compiled.h"
#include "test/support/reference.h"

using namespace halograd;

namespace {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(Step&, const Tensors&)>;

std::vector<double> pattern(const Shape& shape, std::size_t number, double scale = 1) {
  std::vector<double> values(element_count(shape));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = scale * std::sin(static_cast<double>(i * i) * 0.37 + static_cast<double>(number) + 0.5);
  return values;
}

Tensor integers(const Shape& shape, const std::vector<double>& values) {
  return constant(shape, i32, Array::of(i32, values).bytes());
}

Tensor ids(const Shape& shape, int limit) {
  std::vector<double> values = pattern(shape, 9);
  for (double& value : values) value = static_cast<int>(std::abs(value) * 1000) % limit;
  return integers(shape, values);
}

Tensor joined_flat(const Tensors& parts) {
  Tensors flat;
  for (const Tensor& part : parts) flat.push_back(reshape(cast(part, f32), {-1}));
  return concat(flat, 0);
}

void check(const std::string& name, const std::vector<Shape>& shapes, const Function& function) {
  CAPTURE(name);
  Step step(name);
  Tensors sources;
  Arrays inputs;
  for (const Shape& shape : shapes) {
    inputs[std::to_string(sources.size())] = Array::of(f32, pattern(shape, sources.size()));
    sources.push_back(step.fixed_input(std::to_string(sources.size()), shape));
  }
  const Tensor y = joined_flat(function(step, sources));
  inputs["weights"] = Array::of(f32, pattern(y.shape(), 7));
  std::map<std::string, Tensor> parameters;
  for (const Tensor& parameter : step.parameters()) parameters[parameter.node()->variable->name] = parameter;
  for (const auto& [own, parameter] : parameters) sources.push_back(parameter);
  step.output("all", concat({y, joined_flat(grad(sum(y * step.fixed_input("weights", y.shape())), sources))}, 0));

  Interpreter interpreter(step.program());
  for (std::size_t i = 0; const auto& [own, parameter] : parameters)
    interpreter.variables.at(own) = Array::of(f32, pattern(parameter.shape(), i++, 0.5));
  const test::Floats expected = test::values(HALOGRAD_SOURCE_DIR "/test/data/operators.safetensors", name);
  testing::require_close(interpreter.run("predict", inputs).at("all").values(), {expected.begin(), expected.end()},
                         2e-6);
}

} // namespace

TEST_CASE("recurrent layers have PyTorch's names, values and gradients") {
  const Tensor lengths = integers({3}, {2, 5, 1});
  check("lstm", {{3, 5, 2}, {4, 3, 4}, {4, 3, 4}}, [&](Step& step, const Tensors& x) {
    const nn::Recurrent y = nn::lstm(
        step, "lstm", x[0], 4, {.layers = 2, .bidirectional = true, .lengths = lengths, .hidden = x[1], .cell = x[2]});
    CHECK(step.parameters().back().node()->variable->name == "lstm.bias_hh_l1_reverse");
    return Tensors{y, y.hidden, y.cell};
  });
  check("gru", {{3, 5, 2}, {4, 3, 4}}, [&](Step& step, const Tensors& x) {
    const nn::Recurrent y =
        nn::gru(step, "gru", x[0], 4, {.layers = 2, .bidirectional = true, .lengths = lengths, .hidden = x[1]});
    return Tensors{y, y.hidden};
  });
  check("rnn", {{3, 5, 2}, {1, 3, 4}}, [&](Step& step, const Tensors& x) {
    const nn::Recurrent y =
        nn::rnn(step, "rnn", x[0], 4, {.bias = false, .relu = true, .lengths = lengths, .hidden = x[1]});
    return Tensors{y, y.hidden};
  });
}

TEST_CASE("operators that move elements have PyTorch's values and gradients") {
  check("scatters", {{4, 3}, {6, 3}}, [](Step&, const Tensors& x) {
    return Tensors{index_add(x[0], 0, ids({6}, 4), x[1]), scatter_add(x[0], 1, ids({3, 2}, 3), x[1])};
  });
  check("order", {{3, 40}}, [](Step&, const Tensors& x) {
    Tensors all{cumsum(x[0], 1)};
    for (const Sorted& one : {sort(x[0], 0), sort(round(x[0] * 3), 1, true), topk(x[0], 3), topk(x[0], 34, -1, false)})
      all.insert(all.end(), {one.values, one.indices});
    all.insert(all.end(), {flip(x[0], {0, 1}), roll(x[0], -43, 1)});
    return all;
  });
}

TEST_CASE("operators on images have PyTorch's values and gradients") {
  using enum Interpolation;
  check("interpolate", {{1, 2, 5, 7}}, [](Step&, const Tensors& x) {
    return Tensors{interpolate(x[0], {.scale = 2}),
                   interpolate(x[0], {.size = {3, 10}}),
                   interpolate(x[0], {.scale = 1.7, .mode = NearestExact}),
                   interpolate(x[0], {.scale = 1.5, .mode = Linear}),
                   interpolate(x[0], {.size = {8, 4}, .mode = Linear, .align_corners = true}),
                   interpolate(x[0], {.size = {9, 5}, .mode = Cubic})};
  });
  check("pools", {{1, 2, 5, 8}}, [](Step&, const Tensors& x) {
    return Tensors{max_pool2d(x[0], 2, {.padding = 1, .ceil_mode = true}), avg_pool2d(x[0], 3, {2, 1, true, true}),
                   avg_pool2d(x[0], 3, {2, 1, false, true}), adaptive_avg_pool(x[0], {3, 5}),
                   adaptive_max_pool(x[0], {7, 3})};
  });
  check("volumes", {{2, 4, 3, 4, 5}, {4, 2, 2, 3, 3}, {4}}, [](Step&, const Tensors& x) {
    return Tensors{conv3d(x[0], x[1], x[2], {.stride = 2, .padding = 1, .groups = 2}),
                   conv_transpose3d(x[0], x[1], {}, {.stride = 2}), max_pool3d(x[0], 2), avg_pool3d(x[0], 2),
                   group_norm(x[0], 2, x[2], x[2])};
  });
}

TEST_CASE("CTC, norms, trigonometry and grouped attention have PyTorch's values and gradients") {
  check("ctc", {{3, 8, 4}}, [](Step&, const Tensors& x) {
    Tensors all;
    for (const Reduction reduction : {Reduction::None, Reduction::Mean})
      all.push_back(ctc_loss(log_softmax(x[0]), ids({3, 4}, 2) + 1,
                             {integers({3}, {8, 6, 3}), integers({3}, {4, 0, 4}), 0, true, reduction}));
    return all;
  });
  check("norms", {{3, 5}}, [](Step&, const Tensors& x) {
    Tensors all;
    for (const double p : {2.0, 1.0, 3.0, 0.5, HUGE_VAL, -HUGE_VAL}) all.push_back(vector_norm(x[0], p, 1));
    all.insert(all.end(), {standard_deviation(x[0], 1), standard_deviation(x[0], {}, false, 0)});
    return all;
  });
  check("trigonometry", {{9}, {9}}, [](Step&, const Tensors& x) {
    const Tensor a = 0.9 * x[0];
    return Tensors{tan(a),  atan(a),  asin(a),  acos(a),           sinh(a),
                   cosh(a), asinh(a), atanh(a), acosh(x[0] + 2.5), atan2(x[0], x[1])};
  });
  check("attention", {{2, 4, 3, 6}, {2, 2, 3, 6}}, [](Step&, const Tensors& x) {
    return Tensors{attention(rotary_embedding(x[0], {.base = 100}),
                             rotary_embedding(x[1], {.base = 100, .interleaved = true}), x[1], {.causal = true})};
  });
}
