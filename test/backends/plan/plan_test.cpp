// What the planner makes of a step, counted in kernels and operations.

#include <catch2/catch.hpp>

#include "backends/plan/arena.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using backend::Kernel;

namespace {

Step layers(
    int depth, int width, const Optimizer& optimizer, const std::function<void(Step&)>& adjust = [](Step&) {}) {
  Step step("layers");
  Tensor x = step.input("x", {8, width});
  for (int i = 0; i < depth; ++i) x = tanh(nn::linear(step, "fc", x, width));
  adjust(step);
  step.minimize(mean(square(x)), optimizer);
  return step;
}

/// Arithmetic operations that are done for each element, and those that are done once a step.
std::pair<int, int> operations(const std::vector<Kernel>& kernels, std::optional<ir::Op> only = {}) {
  std::pair<int, int> counts;
  for (const Kernel& kernel : kernels) {
    for (const Kernel::Value& value : kernel.values) {
      if (!value.args.empty() && only.value_or(value.op) == value.op)
        ++(kernel.axes.empty() ? counts.second : counts.first);
    }
  }
  return counts;
}

int count_type(const std::vector<Kernel>& kernels, const std::string& type) {
  return static_cast<int>(
      std::count_if(kernels.begin(), kernels.end(), [&](const Kernel& k) { return k.type() == type; }));
}

} // namespace

TEST_CASE("rate multipliers cost nothing") {
  const Optimizer optimizer = GENERATE(Optimizer(Sgd{.momentum = 0.9}), Optimizer(Adam{}));
  const auto with = [&](double multiplier) {
    return kernels_of(layers(3, 20, optimizer, [&](Step& s) { s.set_rate_multiplier("fc_2", multiplier); }));
  };
  const std::vector<Kernel> plain = kernels_of(layers(3, 20, optimizer));
  CHECK(operations(with(1)) == operations(plain));
  CHECK(with(2.5).size() == plain.size());
  CHECK(operations(with(2.5)).first == operations(plain).first);
  CHECK(operations(with(2.5)).second == operations(plain).second + 1);
}

TEST_CASE("only the part of a tensor that is read is computed") {
  Step step("part");
  const Tensor w = step.parameter("w", {9, 4}, init::normal());
  const Tensor all = exp(linear(step.input("x", {3, 4}), w));
  step.output("y", slice(all, 1, 2, 5) * pad(slice(all, 1, 4, 6), {{1, 0}}, 1));
  for (const Kernel& kernel : kernels_of(step, ir::predict_entry)) {
    if (kernel.type() == "contraction") CHECK(kernel.points(kernel.spatial_axes()) <= 3 * 5);
  }
  REQUIRE(count_type(kernels_of(step, ir::predict_entry), "contraction") == 1);
  Compiled compiled(step);
  require_agreement(step, compiled);
}

TEST_CASE("Adam's bias corrections are computed once for each parameter") {
  const std::vector<Kernel> kernels = kernels_of(layers(4, 20, Adam{}));
  CHECK(operations(kernels, ir::Op::Expm1) == std::pair(0, 16));
  CHECK(operations(kernels, ir::Op::Sqrt) == std::pair(8, 8));
  CHECK(count_type(kernels, "scalar") == 1);
}

TEST_CASE("bias, activation and update fuse into contractions, in place") {
  const backend::Plan plan = backend::make_plan(layers(3, 20, Adam{}).program(), backend::make_target());
  const backend::EntryPlan& train = plan.entries[plan.entry_number("train")];
  const std::vector<Kernel> kernels = kernels_of(layers(3, 20, Adam{}));
  CHECK(count_type(kernels, "contraction") == 8);
  CHECK(count_type(kernels, "map") == 0);
  for (const backend::Action& action : train.actions) {
    if (action.kind == backend::Action::Kind::Copy) CHECK(train.storage[action.storage[0]].bytes <= 8);
  }
  for (const backend::Storage& storage : train.storage) {
    if (!storage.variable) CHECK(storage.bytes <= 8 * 20 * 4); // no weight gradient is ever stored
  }
}

TEST_CASE("a layer is updated as soon as the backward pass has left it") {
  Step step("early");
  Tensor x = step.input("x", {4, 6});
  for (const int width : {7, 8, 9}) x = tanh(nn::linear(step, "fc", x, width));
  step.minimize(cross_entropy(x, step.input("label", {4}, i32)), Sgd{});
  const backend::Plan plan = backend::make_plan(step.program(), backend::make_target());
  const std::vector<backend::Action>& actions = plan.entries[plan.entry_number("train")].actions;
  const auto last = [&](const char* label) {
    const auto found = std::find_if(actions.rbegin(), actions.rend(), [&](const auto& a) { return a.label == label; });
    REQUIRE(found != actions.rend());
    return actions.rend() - found;
  };
  CHECK(last("writes fc_3.weight") < last("reads fc_2.weight"));
}

TEST_CASE("batch norm stores neither its centred nor its standardised input, and has five reductions") {
  Step step("norm");
  const Tensor x = tanh(step.input("x", {4, 5, 6}) * step.parameter("gain", {6}, init::ones()));
  step.minimize(sum(tanh(nn::batch_norm(step, "bn", x))), Sgd{});
  int over_channels = 0;
  int stored = 0;
  for (const Kernel& kernel : kernels_of(step)) {
    const double outputs = kernel.points(kernel.spatial_axes());
    over_channels += outputs == 5 ? static_cast<int>(kernel.reductions.size()) : 0;
    stored += outputs == 4 * 5 * 6 ? static_cast<int>(kernel.stores.size()) : 0;
  }
  CHECK(over_channels == 5); // one finds the mean's rounding error, in the variance's pass
  CHECK(stored <= 3);        // the input, the output and its gradient
  Compiled compiled(step);
  require_agreement(step, compiled);
}

TEST_CASE("equal computations are merged, constants fold and dead code is dropped") {
  Step step("simple");
  const Tensor x = step.input("x", {4, 4});
  const Tensor unused = log(x);
  step.output("y", exp(x) * (ones({4}) + 2) + exp(x) * 1 + 0);
  const std::vector<Kernel> kernels = kernels_of(step, "predict");
  CHECK(kernels.size() == 1);
  CHECK(operations(kernels).first == 3);
}

TEST_CASE("frozen and unused parameters cost no work and no state") {
  const Step step = layers(3, 20, Adam{}, [](Step& s) {
    s.freeze("fc");
    s.freeze("fc_2");
    s.output("ignored", s.parameter("unused", {3}, init::ones()));
  });
  CHECK(count_type(kernels_of(step), "contraction") == 4);
  for (const char* name : {"fc.weight.exp_avg", "fc_2.bias.exp_avg", "unused.exp_avg"}) CHECK_THROWS(step.tensor(name));
  CHECK(step.tensor("fc_3.weight.exp_avg").rank() == 2);
}

TEST_CASE("a frozen backbone keeps its statistics and has no backward pass") {
  Step step("backbone");
  const Tensor features = [&] {
    const Scope scope = step.scope("backbone");
    return relu(nn::batch_norm(step, "bn", nn::linear(step, "fc", step.input("x", {6, 5}), 7)));
  }();
  step.freeze("backbone");
  step.minimize(mean(square(nn::linear(step, "head", features, 2))), Sgd{});
  const ir::Program program = step.program();
  for (const auto& update : program.entry("train").updates) CHECK(!update.variable->name.starts_with("backbone"));
  CHECK(count_type(kernels_of(step), "contraction") == 3);
}

TEST_CASE("the code to compile grows no faster than the program") {
  const auto chain = [](int length) {
    Step step("chain");
    const Tensor w = step.parameter("w", {33}, init::ones());
    Tensor x = w;
    for (int i = 0; i < length; ++i) x = i % 2 == 0 ? tanh(x) : x * 1.01 + x * w;
    step.minimize(sum(x), Sgd{});
    return operations(kernels_of(step)).first;
  };
  CHECK(chain(500) < 5.5 * chain(100));
  const auto distinct = [](int depth) {
    return backend::make_plan(layers(depth, 4, Adam{}).program(), backend::make_target()).kernels.size();
  };
  CHECK(distinct(32) == distinct(4));
}

TEST_CASE("a small step never uses threads") {
  for (const Kernel& kernel : kernels_of(layers(2, 8, Adam{})))
    CHECK_THAT(to_string(default_schedule(kernel, backend::make_target())), Catch::Contains("parallel=0"));
}

TEST_CASE("the arena shares memory only between blocks that never live together") {
  CHECK(backend::plan_arena({{1000, 0, 1}, {1000, 1, 2}, {1000, 2, 3}, {1000, 3, 4}}).bytes == 2048);
  std::mt19937 random(1);
  std::vector<backend::Lifetime> all;
  for (int i = 0; i < 100; ++i)
    all.push_back({1 + static_cast<int>(random() % 5000), i / 2, i / 2 + static_cast<int>(random() % 9)});
  const backend::Arena arena = backend::plan_arena(all);
  for (std::size_t a = 0; a < all.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      const bool apart =
          arena.offsets[a] >= arena.offsets[b] + all[b].bytes || arena.offsets[b] >= arena.offsets[a] + all[a].bytes;
      REQUIRE((apart || all[a].first > all[b].last));
    }
  }
}

TEST_CASE("a large constant is stored once") {
  const std::vector<float> values(10000, 0.5F);
  Step step("constants");
  const Tensor x = step.input("x", {2, 100});
  step.output("y", linear(linear(x, constant({100, 100}, values)), constant({100, 100}, values)));
  step.entry("other").output("y", matmul(x, constant({100, 100}, values)));
  CHECK(serialize(step).size() < 60000);
  const backend::Plan plan = backend::make_plan(deserialize(serialize(step)).program(), backend::make_target());
  const backend::Executable executable(plan, backend::make_target(), default_schedules(plan, backend::make_target()));
  CHECK(executable.table().literals().size() == 1);
  CHECK(executable.program().weights_bytes == 0);
}

TEST_CASE("a gradient passes a frozen batch norm without batch statistics") {
  const auto reductions = [](bool with_norm) {
    Step step("through");
    Tensor x = nn::linear(step, "fc", step.input("x", {6, 5}), 7);
    if (with_norm) x = nn::batch_norm(step, "bn", x);
    if (with_norm) step.freeze("bn");
    step.minimize(mean(square(x)), Sgd{});
    return count_type(kernels_of(step), "reduction");
  };
  CHECK(reductions(true) == reductions(false));
}
