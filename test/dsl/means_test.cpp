// Losses, metrics and accumulated gradients do not depend on how the examples are cut into batches.

#include <catch2/catch.hpp>

#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using Catch::Contains;
using Values = std::vector<double>;

namespace {

using Loss = std::function<Tensor(const Tensor& logits, const Tensor& labels)>;

const std::map<std::string, Loss>& losses() {
  const auto ignoring = [](const Tensor& z, const Tensor& y) { return cross_entropy(z, y, {.ignore_label = -1}); };
  static const std::map<std::string, Loss> all = {
      {"ignored labels", ignoring},
      {"class weights",
       [](const Tensor& z, const Tensor& y) {
         return cross_entropy(
             z, y, {.ignore_label = -1, .label_smoothing = 0.1, .class_weights = constant({3}, {1, 5, 0.25})});
       }},
      {"sum", [](const Tensor& z,
                 const Tensor& y) { return cross_entropy(z, y, {.ignore_label = -1, .reduction = Reduction::Sum}); }},
      {"binary",
       [](const Tensor& z, const Tensor& y) {
         return binary_cross_entropy_with_logits(pick(z, 1, 0), cast(minimum(y, 1), f32), {.ignore_label = -1});
       }},
      {"two means", [=](const Tensor& z, const Tensor& y) { return ignoring(z, y) + 0.1 * mean(square(z)); }},
      {"a user's mask",
       [](const Tensor& z, const Tensor& y) {
         const Tensor mask = cast(y >= 0, f32);
         return sum(sum(square(z), 1) * mask) / maximum(sum(mask), 1.0);
       }},
      {"root", [](const Tensor& z, const Tensor&) { return sqrt(mean(square(z - 1))); }},
      {"Dice",
       [](const Tensor& z, const Tensor& y) {
         const Tensor p = sigmoid(pick(z, 1, 0));
         const Tensor truth = cast(y > 0, f32);
         return 1 - (2 * sum(p * truth) + 1) / (sum(p) + sum(truth) + 1);
       }},
      {"Dice for each class",
       [](const Tensor& z, const Tensor& y) {
         const Tensor p = softmax(z);
         const Tensor truth = one_hot(maximum(y, 0), 3);
         return 1 - mean(2 * sum(p * truth, 0) / (sum(p, 0) + sum(truth, 0)));
       }},
      {"a mask, and a weight of one over the batch size",
       [](const Tensor& z, const Tensor& y) {
         const Tensor mask = cast(y >= 0, f32);
         return (1.0 / 9) * sum(sum(square(z), 1) * mask) / maximum(sum(mask), 1.0);
       }},
      {"a sum over the length",
       [](const Tensor& z, const Tensor&) { return sum(square(z)) / cast(length(z.dim(0)), f32); }}};
  return all;
}

Arrays part_of(const Arrays& all, std::ptrdiff_t examples, std::ptrdiff_t first, std::ptrdiff_t end) {
  Arrays part;
  for (const auto& [name, array] : all) {
    const std::ptrdiff_t width = std::ssize(array.elements) / examples;
    part[name] = {array.type, {array.elements.begin() + first * width, array.elements.begin() + end * width}};
  }
  return part;
}

double auc_of(const Values& scores, const Values& labels) {
  Step step("auc");
  const Shape shape = {std::ssize(scores)};
  step.entry("e").metric("auc", auc(step.input("score", shape), step.input("label", shape)));
  Interpreter interpreter(step.program());
  interpreter.run("e", {{"score", Array::of(f32, scores)}, {"label", Array::of(f32, labels)}});
  return interpreter.run("e_metrics").at("auc").values()[0];
}

Step regression(const std::function<Tensor(const Tensor& error)>& loss) {
  Step step("regression");
  step.minimize(loss(nn::linear(step, "out", step.input("x", {6, 3}), 6) - 1), Sgd{});
  return step;
}

} // namespace

TEST_CASE("uneven batches give the update and the figures of one large batch") {
  for (const auto& item : losses()) {
    CAPTURE(item.first);
    const auto trained = [&](const std::vector<std::ptrdiff_t>& cuts) {
      Step step("means");
      const Tensor logits = nn::linear(step, "out", step.input("x", {9, 4}), 3);
      const Tensor labels = step.input("label", {9}, i32);
      step.metric("accuracy", accuracy(logits, labels));
      step.minimize(item.second(logits, labels) + 0.01 * sum(square(step.tensor("out.bias"))), Sgd{.learning_rate = 1},
                    {.accumulate = static_cast<int>(cuts.size()) - 1});
      const ir::Program program = deserialize(serialize(step)).program();
      Arrays all = random_inputs(program.entry("train"), 2);
      all["label"] = Array::of(i32, {0, 1, 2, 1, -1, -1, -1, -1, 2});
      Interpreter interpreter(program);
      for (std::size_t i = 1; i < cuts.size(); ++i) interpreter.run("train", part_of(all, 9, cuts[i - 1], cuts[i]));
      Arrays results = interpreter.run("train_metrics");
      for (const char* name : {"out.weight", "out.bias"}) results[name] = interpreter.variables.at(name);
      return results;
    };
    const Arrays cut = trained({0, 4, 7, 9}); // no label of the second batch counts
    for (const auto& [name, whole] : trained({0, 9})) {
      CAPTURE(name);
      require_close(cut.at(name).values(), whole.values(), 1e-6);
    }
  }
}

TEST_CASE("a sum over the batch size is averaged, and so is a loss without a batch") {
  Step step("averaged");
  Entry entry = step.entry("e");
  entry.metric("divided", sum(step.input("x", {2})) / 2.0);
  entry.metric("fixed", square(step.fixed_input("y", {}) - 1));
  Interpreter interpreter(step.program());
  interpreter.run("e", {{"x", Array::of(f32, {1, 3})}, {"y", Array::of(f32, {-2})}});
  interpreter.run("e", {{"x", Array::of(f32, {5, 7})}, {"y", Array::of(f32, {4})}});
  const Arrays metrics = interpreter.run("e_metrics");
  CHECK(metrics.at("divided").values() == Values{4});
  CHECK(metrics.at("fixed").values() == Values{9});
}

TEST_CASE("AUC is right for rare events, for logits, and beside ignored labels") {
  const Values rare = {1e-7, 2e-7, 3e-7, 4e-7};
  CHECK(auc_of(rare, {0, 1, 0, 1}) == Approx(0.75));
  CHECK(auc_of({1 - 1e-5, 1 - 2e-5, 1 - 3e-5, 1 - 4e-5}, {1, 0, 1, 0}) == Approx(0.75));
  CHECK(auc_of({-9, -3, 2, 7}, {0, 1, 0, 1}) == Approx(0.75));
  CHECK(auc_of(rare, {-1, 1, -1, 1}) == Approx(0.75));
  CHECK(auc_of(rare, {0, 1, -100, 1}) == Approx(1));
  CHECK(auc_of({0.5, 0.5}, {0, 1}) == Approx(0.5));
  CHECK(std::isnan(auc_of({0.1, NAN, 0.9}, {0, 0, 1})));
}

TEST_CASE("batch norm of one value uses its statistics, and leaves them alone") {
  Step step("norm");
  step.minimize(sum(nn::batch_norm(step, "norm", step.input("x", {4, 1}))), Sgd{.learning_rate = 0});
  Interpreter interpreter(step.program());
  CHECK(interpreter.run("train", {{"x", Array::of(f32, {3})}}).at("loss").values()[0] == Approx(3).epsilon(1e-4));
  CHECK(interpreter.variables.at("norm.running_var").values() == Values{1});
  CHECK(interpreter.variables.at("norm.num_batches_tracked").values() == Values{0});
  interpreter.run("train", {{"x", Array::of(f32, {1, 5})}});
  require_close(interpreter.variables.at("norm.running_var").values(), {0.9 + 0.1 * 8});
}

TEST_CASE("a batch size that the step computes with cannot be changed") {
  const auto resized = [](const Step& step) { return deserialize(serialize(step), {.batch = 10}); };
  const auto refusal = Contains("may stand for the batch of 6");
  CHECK_THROWS_WITH(resized(regression([](const Tensor& e) { return sum(square(e)) / 6.0; })), refusal);
  CHECK_THROWS_WITH(resized(regression([](const Tensor& e) { return sum(square(e) * (1.0 / 36)); })), refusal);
  CHECK_THROWS_WITH(resized(regression([](const Tensor& e) {
                      return mean(compute(e.shape(), [&](Index i, Index j) { return e(i, j) * e((i + 1) % 6, j); }));
                    })),
                    Contains("batch"));
  // A mean over another axis of the same length is no such use.
  CHECK_NOTHROW(resized(regression([](const Tensor& e) { return mean(square(e)); })));
  CHECK_NOTHROW(resized(regression([](const Tensor& e) { return mean(abs(e) / 6.0) + mean(square(e)) / 6.0; })));
  CHECK_NOTHROW(resized(regression([](const Tensor& e) { return sum(abs(e)) / 6000.0; })));
  CHECK_NOTHROW(resized(regression([](const Tensor& e) { return sum(mean(square(e), 1)); })));
  CHECK_NOTHROW(resized(regression([](const Tensor& e) { return mean(square(relu6(layer_norm(e)))); })));
}

TEST_CASE("Mean normalisation counts a row's uses over all accumulated batches, or is refused") {
  const auto build = [](double scale, int accumulate) {
    Step step("rows");
    const Tensor table = step.parameter("table", {2, 1}, init::zeros());
    const Tensor frozen = step.parameter("frozen", {}, init::ones());
    step.freeze("frozen");
    const Tensor rows = embedding(step.input("ids", {3}, i32), scale == 1 ? table : table * scale);
    step.minimize(sum(rows * step.input("g", {3, 1})) + frozen, Sgd{.learning_rate = 1},
                  {.accumulate = accumulate, .normalization = GradientNormalization::Mean});
    return step;
  };
  CHECK_THROWS_WITH(build(2, 1), Contains("cannot count the uses of 'table'"));
  Interpreter interpreter(build(1, 2).program());
  interpreter.run("train", {{"ids", Array::of(i32, {0, 0, 1})}, {"g", Array::of(f32, {1, 2, 7})}});
  interpreter.run("train", {{"ids", Array::of(i32, {0})}, {"g", Array::of(f32, {6})}});
  require_close(interpreter.variables.at("table").values(), {-3, -7});
}
