// Fusion groups over blocks of rows: attention, and cross-entropy over many classes.

#include <catch2/catch.hpp>

#include "backends/plan/recompute.h"
#include "dsl/ir/support.h"
#include "test/support/attention.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using backend::Action;
using backend::Plan;

namespace {

/// Cuts every wide tensor into blocks of at most `rows`.
backend::PlanChooser in_blocks(std::int64_t rows, bool threads_take_blocks = true) {
  return [=](const backend::Subject&, const backend::Choice& choice) {
    if (choice.name == "threads_take_blocks") return std::int64_t{threads_take_blocks ? 1 : 0};
    return choice.name == "rows" ? std::min(rows, choice.legal_up_to) : choice.preferred;
  };
}

bool decides(const Plan& plan, std::string_view name) {
  return std::ranges::any_of(plan.decisions, [&](const auto& d) { return d.choice.name == name && d.value != 0; });
}

std::int64_t largest_tensor(const Plan& plan) {
  std::int64_t bytes = 0;
  for (const backend::Storage& storage : plan.entries[plan.entry_number("train")].storage)
    bytes = std::max(bytes, storage.variable ? 0 : storage.bytes);
  return bytes;
}

Step classifying(std::int64_t tokens, bool is_flat, const std::function<Tensor(const Tensor&)>& finish) {
  Step step("classes");
  const Tensor table = step.parameter("table", {37, 4}, init::uniform(-1, 1));
  const Tensor hidden = tanh(embedding(step.input("ids", {2, tokens}, i32), table));
  const Tensor logits = matmul(hidden, transpose(table));
  const Tensor labels = step.input("labels", {2, tokens}, i32);
  const CrossEntropyOptions options{.ignore_label = 1};
  step.minimize(finish(is_flat ? cross_entropy(reshape(logits, {logits.dim(0).times(tokens), 37}),
                                               reshape(labels, {logits.dim(0).times(tokens)}), options)
                               : cross_entropy(logits, labels, options)),
                Sgd{.learning_rate = 0.5});
  return step;
}

void require_same_step(const Step& step, Compiled& compiled, const Arrays& inputs,
                       const std::vector<std::string>& parameters) {
  Interpreter interpreter(step.program());
  const Arrays got = compiled.run("train", inputs);
  for (const auto& [name, expected] : interpreter.run("train", inputs))
    require_close(got.at(name).values(), expected.values(), 1e-4);
  for (const std::string& name : parameters)
    require_close(compiled.get(name).values(), interpreter.variables.at(name).values(), 1e-4);
}

} // namespace

TEST_CASE("attention in blocks stores no scores and skips masked columns, however it is spelled") {
  for (const auto& [name, attend] : spellings()) {
    CAPTURE(name);
    const Step step = attending(17, attend); // one row past two blocks
    Compiled compiled(step, backend::make_target(), drawing(0), {.entries = {"train"}, .plan = in_blocks(8)});
    CHECK(decides(compiled.plan(), "skip_masked"));
    CHECK(largest_tensor(compiled.plan()) < 4 * 2 * 17 * 17);
    require_agreement(step, compiled);
  }
}

TEST_CASE("attention in blocks follows a named length, and threads may share its kernels") {
  const bool threads_take_blocks = GENERATE(true, false);
  Step named("attention");
  const Dim time = named.axis("time", 19);
  const Step step = attending(time, spellings().at("causal"), std::move(named));
  Compiled compiled(step, backend::make_target(), drawing(3),
                    {.entries = {"train"}, .plan = in_blocks(4, threads_take_blocks)});
  REQUIRE(decides(compiled.plan(), "rows"));
  require_agreement(step, compiled);
  const Arrays one_token = {{"time", Array::of(i32, {1})}, {"x", Array::of(f32, std::vector(12, 0.5))}};
  Compiled fresh(step, backend::make_target(), drawing(3),
                 {.entries = {"train"}, .plan = in_blocks(4, threads_take_blocks)});
  require_same_step(step, fresh, one_token, {"q", "k", "v"});
}

TEST_CASE("attention in blocks is right for masked rows, a masked first block and huge scores") {
  const bool is_exported = GENERATE(false, true);
  const Step step = attending(32, [&](Step& own, const Tensor& q, const Tensor& k, const Tensor& v) {
    const Tensor allowed = is_earlier(q) && own.input("mask", {2, 1, 1, 32}) > 0.0;
    const Tensor scaled = stop_gradient(q) * own.input("scale", {2, 1, 1, 1});
    return is_exported ? exported(scaled, stop_gradient(k), v, allowed)
                       : attention(scaled, stop_gradient(k), v, {.mask = allowed});
  });
  Compiled compiled(step, backend::make_target(), drawing(0), {.entries = {"train", "predict"}, .plan = in_blocks(8)});
  REQUIRE(decides(compiled.plan(), "skip_masked"));
  // The first example is padded on the left, so its first 11 rows see nothing. The second is padded on the right.
  std::vector<double> mask(64, 1);
  std::fill_n(mask.begin(), 11, 0);
  std::fill_n(mask.rbegin(), 20, 0);
  Arrays inputs = random_inputs(step.program().entry("train"), 0);
  inputs["mask"] = Array::of(f32, mask);
  inputs["scale"] = Array::of(f32, {1, 1e12});
  const std::vector<double> y = compiled.run("predict", inputs).at("y").values();
  require_close(y, Interpreter(step.program()).run("predict", inputs).at("y").values());
  require_same_step(step, compiled, inputs, {"v"});
  CHECK((std::count(y.begin(), y.begin() + 22, 0.0) == 22) == !is_exported);
}

TEST_CASE("a mask that is merely large hides no column from a block") {
  const Step step = attending(16, [](Step&, const Tensor& q, const Tensor& k, const Tensor& v) {
    return matmul(softmax(select(is_earlier(q), matmul(q, transpose(k)), -3.0)), v);
  });
  Compiled compiled(step, backend::make_target(), drawing(0), {.entries = {"train"}, .plan = in_blocks(4)});
  CHECK(decides(compiled.plan(), "rows"));
  CHECK_FALSE(decides(compiled.plan(), "skip_masked"));
  require_agreement(step, compiled);
}

TEST_CASE("cross-entropy in blocks equals the whole, with a ragged last block, an ignored block and a tied table") {
  const bool is_flat = GENERATE(false, true);
  const bool needs_the_total = GENERATE(false, true); // so that the backward pass computes the logits again
  const Step step = classifying(11, is_flat, [&](const Tensor& loss) { return needs_the_total ? log(loss) : loss; });
  Compiled compiled(step, backend::make_target(), drawing(0), {.entries = {"train"}, .plan = in_blocks(4, false)});
  CHECK(largest_tensor(compiled.plan()) < 4 * 11 * 37);
  std::vector<double> labels(22, 5);
  std::fill_n(labels.begin() + 4, 4, 1);
  labels[10] = labels[21] = 36;
  Arrays inputs = random_inputs(step.program().entry("train"), 0, 0, -1, 1, 37);
  inputs["labels"] = Array::of(i32, labels);
  require_same_step(step, compiled, inputs, {"table"});
}

TEST_CASE("logits that are shifted against their labels go in blocks too") {
  const std::int64_t dropped = GENERATE(0, 1); // at the start, and otherwise at the end
  const bool is_flat = GENERATE(false, true);
  Step step("shifted");
  const Tensor logits = nn::linear(step, "out", tanh(nn::linear(step, "in", step.input("x", {2, 11, 3}), 4)), 37);
  const Tensor kept = slice(logits, 1, dropped, dropped + 10);
  const Tensor labels = step.input("labels", {2, 10}, i32);
  const Dim rows = kept.dim(0).times(10);
  step.minimize(is_flat ? cross_entropy(reshape(kept, {rows, 37}), reshape(labels, {rows}))
                        : cross_entropy(kept, labels),
                Sgd{.learning_rate = 0.5});
  Compiled compiled(step, backend::make_target(), drawing(0), {.entries = {"train"}, .plan = in_blocks(4, false)});
  CHECK(largest_tensor(compiled.plan()) < 4 * 10 * 37);
  require_agreement(step, compiled);
}

TEST_CASE("by default a large batch has one block of logits in memory, which its gradient overwrites") {
  Step step("batch");
  const Tensor hidden = tanh(nn::linear(step, "in", step.input("x", {64, 512, 8}), 128));
  step.minimize(cross_entropy(nn::linear(step, "out", hidden, 32000), step.input("labels", {64, 512}, i32)),
                Sgd{.learning_rate = 0.1});
  const Plan plan = backend::make_plan(step.program(), backend::make_target(), {"train"});
  const backend::EntryPlan& train = plan.entries[plan.entry_number("train")];
  const auto is_largest = [&](const backend::Storage& storage) { return storage.bytes == largest_tensor(plan); };
  CHECK(largest_tensor(plan) <= 4 * 512 * (32000 + 16));
  CHECK(std::ranges::count_if(train.storage, is_largest) == 1);
}

TEST_CASE("random plans of attention and cross-entropy match the interpreter") {
  const int seed = GENERATE(range(1, 7));
  CAPTURE(seed);
  const Step step = seed == 6 ? classifying(9, true, std::identity())
                              : attending(9 + seed, std::next(spellings().begin(), seed - 1)->second);
  Compiled compiled(step, backend::make_target(), drawing(seed), {.entries = {"train"}, .plan = drawing_plan(seed)});
  require_agreement(step, compiled);
}

TEST_CASE("by default a transformer's memory grows no faster than its length") {
  const auto bytes = [](std::int64_t length) {
    Step step("language");
    Tensor x = nn::embedding(step, "tokens", step.input("ids", {1, length}, i32), 20000, 128);
    for (int layer = 0; layer < 3; ++layer) {
      const auto heads = [&] {
        return transpose(reshape(nn::linear(step, "in", x, 128), {x.dim(0), length, 4, 32}), 1, 2);
      };
      x = x + reshape(transpose(attention(heads(), heads(), heads(), {.causal = true}), 1, 2), x.shape());
    }
    step.minimize(cross_entropy(nn::linear(step, "out", x, 20000), step.input("labels", {1, length}, i32)),
                  Sgd{.learning_rate = 0.1});
    const Plan plan = backend::make_plan(step.program(), backend::make_target(), {"train"});
    return backend::Recomputation(plan.entries[plan.entry_number("train")], plan.kernels).peak_bytes();
  };
  CHECK(bytes(4096) < 3 * bytes(1024));
}
