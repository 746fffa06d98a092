// Loops in generated code, beside the interpreter and beside the same program unrolled.

#include <catch2/catch.hpp>

#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using Catch::Contains;

namespace {

using Tensors = std::vector<Tensor>;
using Values = std::vector<double>;
using Looper = std::function<Tensors(const Tensors& initial, std::int64_t steps, const ScanBody& body)>;

Tensors unrolled(Tensors carries, std::int64_t steps, const ScanBody& body) {
  for (int i = 0; i < steps; ++i) carries = body(carries, {full({}, i)}).carries;
  return carries;
}

Tensors scanned(const Tensors& initial, std::int64_t steps, const ScanBody& body) {
  return scan(initial, steps, body).carries;
}

/// The value of `model`, and its first and second derivatives, with each way of looping.
void require_as_unrolled(const std::function<Tensor(const Tensor& x, const Tensor& w, const Looper&)>& model,
                         const Looper& looper = scanned) {
  const auto step_with = [&](const Looper& loop) {
    Step step("loop");
    const Tensor x = step.input("x", {3, 4});
    const Tensor w = step.fixed_input("w", {4, 4});
    const Tensor y = sum(sin(model(x, w, loop))) + sum(square(x)) * sum(square(w));
    const Tensors slopes = grad(y, {x, w});
    step.output("y", y);
    step.output("dx", slopes[0]);
    step.output("dw", slopes[1]);
    step.output("ddw", grad(sum(square(slopes[0])), w));
    return step;
  };
  const ir::Program reference = step_with(unrolled).program();
  const Arrays inputs = random_inputs(reference.entry("predict"), 0);
  const Step step = step_with(looper);
  const Arrays interpreted = Interpreter(step.program()).run("predict", inputs);
  const Arrays compiled = Compiled(step, 7).run("predict", inputs);
  for (const auto& [name, expected] : Interpreter(reference).run("predict", inputs)) {
    INFO(name);
    require_close(interpreted.at(name).values(), expected.values(), 1e-12);
    require_close(compiled.at(name).values(), expected.values(), 1e-4);
  }
}

} // namespace

TEST_CASE("short loops, with carries that are ignored or swapped, are as if unrolled", "[gpu]") {
  const int steps = GENERATE(0, 1, 2, 5);
  const bool is_counted = GENERATE(false, true);
  CAPTURE(steps, is_counted);
  Tensor count;
  require_as_unrolled(
      [&](const Tensor& x, const Tensor& w, const Looper& loop) {
        count = cast(sum(square(w)) < 0, i32) + steps;
        const Tensors last = loop({x, 2 * x, 3 * x, 4 * x}, steps, [&](const Tensors& c, const Tensors& time) {
          return Scanned{{c[1], tanh(matmul(c[0], w)), c[0] * cast(time[0], f32), c[3]}, {}};
        });
        return last[0] * last[1] + last[2] - last[3];
      },
      [&](const Tensors& initial, std::int64_t, const ScanBody& body) {
        return scan(initial, is_counted ? counted(count, 5) : Dim(steps), body).carries;
      });
}

TEST_CASE("a loop may hold a loop, and the gradient of a gradient", "[gpu]") {
  require_as_unrolled([](const Tensor& x, const Tensor& w, const Looper& loop) {
    return loop({x}, 3, [&](const Tensors& outer, const Tensors&) {
      const Tensor inner = loop(outer, 2, [&](const Tensors& c, const Tensors&) {
        return Scanned{{sin(matmul(c[0], w))}, {}};
      })[0];
      const Tensor slope = grad(sum(square(inner)), outer[0]);
      return Scanned{{outer[0] - 0.1 * tanh(grad(sum(square(slope)), outer[0]))}, {}};
    })[0];
  });
}

TEST_CASE("each example of a bidirectional LSTM is as if alone, whatever is in its padding", "[gpu]") {
  Step step("lengths");
  const Tensor x = step.input("x", {3, step.axis("time", 200), 2});
  const nn::Recurrent y =
      nn::lstm(step, "lstm", x, 3, {.layers = 2, .bidirectional = true, .lengths = step.input("n", {3}, i32)});
  const Tensor total = sum(square(y)) + sum(y.cell);
  step.output("y", y);
  step.output("hidden", transpose(y.hidden, 0, 1));
  step.output("dx", grad(total, x));
  step.output("dw", grad(total, step.parameters()[0]));
  Compiled compiled(step, GENERATE(0, 3));

  const Values lengths = {1, 7, 200};
  Values padded(1200, NAN);
  for (std::size_t i = 0; i < padded.size(); ++i) {
    if (static_cast<double>(i % 400) < 2 * lengths[i / 400]) padded[i] = std::sin(static_cast<double>(i));
  }
  const Arrays together = compiled.run("predict", {{"x", Array::of(f32, padded)}, {"n", Array::of(i32, lengths)}});
  Values weight_gradient(together.at("dw").elements.size());
  for (std::ptrdiff_t row = 0; row < 3; ++row) {
    const Array length = Array::of(i32, {lengths[row]});
    const auto first = padded.begin() + 400 * row;
    const Arrays alone = compiled.run(
        "predict",
        {{"x", Array::of(f32, {first, first + 2 * length.elements[0].integer})}, {"n", length}, {"time", length}});
    for (const char* name : {"y", "hidden", "dx"}) {
      CAPTURE(row, name);
      const Values all = together.at(name).values();
      Values expected = alone.at(name).values();
      expected.resize(all.size() / 3);
      require_close({all.begin() + row * std::ssize(expected), all.begin() + (row + 1) * std::ssize(expected)},
                    expected);
    }
    std::ranges::transform(weight_gradient, alone.at("dw").values(), weight_gradient.begin(), std::plus());
  }
  require_close(together.at("dw").values(), weight_gradient, 1e-4);

  for (const double bad : {0, 201, -1})
    CHECK_THROWS_WITH(compiled.run("predict", {{"x", Array::of(f32, padded)}, {"n", Array::of(i32, {1, bad, 5})}}),
                      Contains(std::to_string(std::lround(bad))));
}

TEST_CASE("dropout draws another mask at each step of a loop, and the gradient uses the same") {
  Step step("masks");
  const Tensor x = step.input("x", {1, 6, 64});
  const auto body = [&](const Tensors& state, const Tensors& now) {
    const Tensor kept = dropout(now[0] + 0 * state[0], 0.5, step.random_key());
    return Scanned{{kept}, {kept}};
  };
  const Tensor y = scan({zeros({x.dim(0), 64})}, {x}, body, {.axis = 1}).outputs[0];
  step.output("y", y);
  step.output("dx", grad(sum(y), x));
  const Arrays outputs = Compiled(step).run("predict", {{"x", Array::of(f32, Values(384, 1))}});
  const Values masks = outputs.at("y").values();
  CHECK(outputs.at("dx").values() == masks);
  std::set<Values> distinct;
  for (auto first = masks.begin(); first != masks.end(); first += 64) distinct.emplace(first, first + 64);
  CHECK(distinct.size() == 6);
}

TEST_CASE("an id out of range at a late step is named, and no variable changes", "[gpu]") {
  Step step("ids");
  const Tensor ids = step.input("ids", {2, 200}, i32);
  const auto body = [&](const Tensors& state, const Tensors& now) {
    return Scanned{{tanh(state[0] + nn::embedding(step, "table", now[0], 5, 3))}, {}};
  };
  step.minimize(mean(scan({zeros({ids.dim(0), 3})}, {ids}, body, {.axis = 1}).carries[0]), Adagrad{0.1});
  Compiled compiled(step);
  require_agreement(step, compiled, 1);
  const Values before = compiled.get("table.weight").values();
  Values given(400, 1);
  given[200 + 150] = 77;
  CHECK_THROWS_WITH(compiled.run("train", {{"ids", Array::of(i32, given)}}),
                    Contains("'ids'") && Contains("77") && Contains("[1, 150]"));
  CHECK(compiled.get("table.weight").values() == before);
}

TEST_CASE("a long scatter into short rows is shared, and gives the same bits on any number of threads") {
  Step step("edges");
  step.output("y", index_add(step.fixed_input("x", {3, 3}), 0, step.fixed_input("to", {20'001}, i32),
                             step.fixed_input("f", {20'001, 3})));
  const Arrays inputs = random_inputs(step.program().entry("predict"), 0);
  Compiled two(step, 0, backend::make_target("host", 2));
  require_agreement(step, two, 1);
  CHECK(two.run("predict", inputs).at("y").bytes() ==
        Compiled(step, 0, backend::make_target("host", 1)).run("predict", inputs).at("y").bytes());
  const auto is_shared = [](const backend::Kernel& kernel) {
    return kernel.type() == "scatter" && kernel.points(kernel.spatial_axes()) == 24;
  };
  CHECK(std::ranges::any_of(two.plan().kernels, is_shared));
}

TEST_CASE("for a gradient inside a body, its arguments depend on nothing outside") {
  Step step("partial");
  const Tensor w = step.fixed_input("w", {1});
  const auto body = [&](const Tensors& c, const Tensors& now) {
    return Scanned{{c[0]}, {grad(sum(c[0] * w + now[0] * 100), w), grad(sum(square(now[0])), now[0])}};
  };
  const Scanned all = scan({w * 10}, {w * ones({2, 1})}, body);
  step.output("partial", all.outputs[0]);
  step.output("through", grad(sum(all.outputs[1]), w));
  const Arrays got = Interpreter(step.program()).run("predict", {{"w", Array::of(f32, {1})}});
  CHECK(got.at("partial").values() == Values{10, 10});
  CHECK(got.at("through").values() == Values{4});
}

TEST_CASE("what a loop cannot do is refused where it is written") {
  Step step("wrong");
  const Tensor x = step.input("x", {2, 5, 3});
  const auto run = [&](const ScanBody& body) { return scan({zeros({x.dim(0), 3})}, {x}, body, {.axis = 1}); };
  CHECK_THROWS_WITH(run([](const Tensors& c, const Tensors&) {
                      return Scanned{{sum(c[0], 1)}, {}};
                    }),
                    Contains("carry 0 starts as"));
  CHECK_THROWS_WITH(run([&](const Tensors& c, const Tensors&) {
                      return Scanned{{nn::batch_norm(step, "bn", c[0])}, {}};
                    }),
                    Contains("make it a carry"));
  // The first carry is for a full batch, and the later ones for the examples of the call.
  const auto from_state = [&](const std::function<Tensor(const Tensor&)>& output) {
    const auto body = [&](const Tensors& c, const Tensors& now) {
      return Scanned{{tanh(c[0]) + now[0]}, {output(c[0])}};
    };
    return scan({zeros({2, 3})}, {x}, body, {.axis = 1});
  };
  CHECK_THROWS_WITH(from_state([](const Tensor& c) { return mean(c, 0); }), Contains("that its first value lacks"));
  CHECK_THROWS_WITH(from_state([](const Tensor& c) { return c * 2; }), Contains("that its first value lacks"));
  CHECK(from_state([&](const Tensor& c) { return sum(c * pick(x, 1, 0)); }).outputs[0].shape() == Shape{5});
  Tensor leaked;
  run([&](const Tensors& c, const Tensors& now) { return Scanned{{leaked = c[0] + now[0]}, {}}; });
  step.output("y", leaked);
  CHECK_THROWS_WITH(step.program(), Contains("from the body of a scan"));
}
