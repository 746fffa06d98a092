#include "backends/runtime/checkpoint/checkpoint.h"
#include "halograd/gradient_check.h"
#include "support/process.h"
#include "test/support/compiled.h"

#include <catch2/catch.hpp>

using namespace halograd;
using Catch::Contains;

namespace {

using Matrix = std::function<Tensor(const std::string& layer, const Shape& shape, bool is_transposed)>;

/// A matrix is looked up and used in a product, one is transposed, one is in a loop and one in no plain product.
Tensor model_loss(Step& step, const Matrix& matrix) {
  const Tensor ids = step.input("ids", {3, 4}, i32);
  const Tensor table = matrix("table", {5, 6}, false);
  const Tensor turned = matrix("turned", {6, 7}, true);
  const Tensor recurrent = matrix("recurrent", {7, 7}, false);
  const Tensor split = matrix("split", {6, 7}, false);
  const Tensor x = matmul(embedding(ids, table), turned);
  const auto advance = [&](const std::vector<Tensor>& state, const std::vector<Tensor>& now) {
    return Scanned{{tanh(linear(state[0], recurrent) + now[0])}, {}};
  };
  const Tensor last = scan({zeros({ids.dim(0), 7})}, {x}, advance, {.axis = 1}).carries[0];
  return mean(square(linear(linear(last, sin(split)), table)));
}

Step adapted_step(const std::vector<LoraOptions>& adapters) {
  Step step("step");
  const Tensor loss = model_loss(step, [&](const std::string& layer, const Shape& shape, bool) {
    return step.parameter(layer + ".weight", shape, init::normal(0.5));
  });
  step.output("before", loss);
  for (const LoraOptions& options : adapters) add_lora(step, options);
  step.output("after", loss);
  step.minimize(loss, Sgd{.learning_rate = 0.1});
  return step;
}

} // namespace

TEST_CASE("adapters train as W + alpha / rank * B A written out does, from the language and from a step file") {
  Step by_hand("step");
  const Tensor loss = model_loss(by_hand, [&](const std::string& layer, const Shape& shape, bool is_transposed) {
    const Tensor base = by_hand.parameter(layer + ".weight", shape, init::normal(0.5));
    by_hand.freeze(layer);
    const Tensor down =
        by_hand.parameter(layer + ".lora_A.weight", {2, shape[is_transposed ? 0 : 1]}, init::fan_in_uniform());
    const Tensor change =
        matmul(by_hand.parameter(layer + ".lora_B.weight", {shape[is_transposed ? 1 : 0], 2}, init::zeros()), down) *
        1.5;
    return base + (is_transposed ? transpose(change) : change);
  });
  by_hand.minimize(loss, Sgd{.learning_rate = 0.1});
  const std::vector<LoraOptions> adapters = {{"table|turned", 2, 3}, {"recurrent|split.weight", 2, 3}};
  const Step step =
      GENERATE(true, false) ? adapted_step(adapters) : deserialize(serialize(adapted_step({})), {.lora = adapters});

  Interpreter expected(by_hand.program());
  Interpreter got(step.program());
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    const Arrays inputs = testing::random_inputs(step.program().entry("train"), seed);
    const Arrays predicted = got.run("predict", inputs);
    const std::vector<double> wanted = expected.run("train", inputs).at("loss").values();
    for (const Array& value : {predicted.at("before"), predicted.at("after"), got.run("train", inputs).at("loss")})
      testing::require_close(value.values(), wanted, 1e-12);
    testing::require_close(got.run("evaluate", inputs).at("loss").values(),
                           expected.run("evaluate", inputs).at("loss").values(), 1e-12);
  }
  for (const Tensor& parameter : by_hand.parameters()) {
    const std::string& name = parameter.node()->variable->name;
    CAPTURE(name);
    testing::require_close(got.variables.at(name).values(), expected.variables.at(name).values(), 1e-12);
  }
  testing::Compiled compiled(step, 7);
  testing::require_agreement(step, compiled);

  Step exposed = step;
  const ExposedLoss gradients = expose_gradients(exposed).at(0);
  Interpreter probe(exposed.program());
  probe.variables = got.variables;
  const Arrays inputs = testing::random_inputs(step.program().entry("train"), 0);
  for (const auto& [name, gradient] : probe.run(gradients.gradient_entry, inputs)) {
    CAPTURE(name);
    CHECK(finite_difference_error(probe, gradients, inputs, name, gradient) < 1e-5);
  }
}

TEST_CASE("a product with an adapted matrix forms neither their sum nor its gradient") {
  Step step("step");
  const Tensor y = nn::linear(step, "fc", step.input("x", {4, 64}), 48);
  add_lora(step, {"fc", 2});
  step.minimize(mean(square(nn::linear(step, "head", y, 1))), Sgd{});
  for (const ir::NodePtr& node : ir::topological_order(step.program().entry("train").roots()))
    CHECK((node->is_leaf() || element_count(node->shape) < 64 * 48));
  CHECK(step.trainable_parameters().size() == 4); // the two factors, and the head
}

TEST_CASE("patterns that choose nothing, and adapters that come too late, are refused") {
  Step step("step");
  const Tensor y = nn::linear(step, "block.fc", step.input("x", {4, 3}), 2);
  CHECK_THROWS_WITH(add_lora(step, {"f"}), Contains("no matrix matches 'f'") && Contains("[block.fc]"));
  CHECK_THROWS_WITH(step.train_only("*.bias"), Contains("not a regular expression") && Contains("write .*"));
  CHECK_THROWS_WITH(step.train_only("bias"), Contains("no parameter's whole name matches"));
  step.train_only(".*bias");
  step.minimize(mean(y), Sgd{});
  CHECK(step.trainable_parameters().size() == 1);
  CHECK_THROWS_WITH(add_lora(step, {"fc"}), Contains("before minimize"));
  const Step other = deserialize(serialize(step), {.trainable = ".*weight"});
  CHECK(other.program().frozen_variables() ==
        std::set<const ir::Variable*>{other.tensor("block.fc.bias").node()->variable.get()});
}

TEST_CASE("a merged file replaces the adapters that are loaded before it") {
  Step step("step");
  step.output("y", nn::linear(step, "fc", step.input("x", {1, 3}), 2));
  add_lora(step, {"fc", 1, 1});
  const TemporaryFolder folder;
  const std::string path = folder.path() / "merged";
  testing::Compiled compiled(step);
  const std::vector<float> up = {1, -2};
  compiled.instance().set("fc.lora_B.weight", HALOGRAD_F32, up.data(), up.size());
  const Arrays inputs = {{"x", Array::of(f32, {1, 2, 3})}};
  const std::vector<double> before = compiled.run("predict", inputs).at("y").values();
  runtime::save_checkpoint(compiled.instance(), path, HALOGRAD_MERGED);
  runtime::load_checkpoint(compiled.instance(), {path});
  testing::require_close(compiled.run("predict", inputs).at("y").values(), before);
}
