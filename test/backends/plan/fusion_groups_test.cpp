// Kernels that run without barriers between them: fusion groups of batch slices, and serial kernels side by side.

#include <catch2/catch.hpp>

#include "apps/examples/gpt/model.h"
#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using backend::Action;

namespace {

/// With so small a cache, even a test's tensors are worth slicing.
backend::Target cramped(int threads = 2) {
  backend::Target target = backend::make_target("host");
  target.threads = threads;
  target.l2_bytes = 8 << 10;
  return target;
}

const backend::EntryPlan& train_of(const backend::Plan& plan) { return plan.entries[plan.entry_number("train")]; }

std::int64_t grouped(const backend::Plan& plan) {
  return std::ranges::count_if(train_of(plan).actions, [](const Action& action) { return action.fusion_group >= 0; });
}

Step images(std::int64_t batch) {
  Step step("images");
  Tensor x = max_pool2d(relu(nn::conv2d(step, "first", step.input("x", {batch, 2, 8, 8}), 4, 3, {.padding = 1})), 2);
  x = tanh(x + nn::batch_norm(step, "norm", nn::conv2d(step, "second", x, 4, 3, {.padding = 1})));
  step.output("features", x);
  step.minimize(cross_entropy(nn::linear(step, "out", flatten(x, 1), 3), step.input("label", {batch}, i32)),
                Sgd{.learning_rate = 0.1});
  return step;
}

Step transformer() {
  Step step("transformer");
  const Tensor logits = gpt::logits(step, step.input("tokens", {16, 16}, i32), {8, 2, 1, 5});
  step.minimize(cross_entropy(logits, step.input("targets", {16, 16}, i32)), Sgd{.learning_rate = 0.1});
  return step;
}

/// Each example depends on all others, on its own position, and on a neighbour.
Step entangled() {
  Step step("entangled");
  const Tensor h = tanh(nn::linear(step, "in", softmax(step.input("x", {16, 8, 8})), 8));
  const Tensor alike = softmax(matmul(flatten(h, 1), transpose(flatten(h, 1))));
  const Tensor mixed =
      compute(h.shape(), [&](Index n, Index i, Index k) { return h(n, i, k) * sin(cast(n, f32)) + h(n / 2, i, k); });
  const Tensor noisy = nn::dropout(step, h, 0.25) - mean(h, {0});
  step.minimize(mean(square(matmul(alike, flatten(mixed, 1)) + flatten(noisy, 1))), Sgd{.learning_rate = 0.1});
  return step;
}

} // namespace

TEST_CASE("fusion groups compute what the interpreter does, on full and short batches") {
  const auto [step, seed] = GENERATE(table<Step, int>({{images(16), 1}, {transformer(), 0}, {entangled(), 2}}));
  Compiled compiled(step, cramped(), drawing(seed), {.entries = {"train"}});
  CHECK(grouped(compiled.plan()) >= 3);
  require_agreement(step, compiled);
}

TEST_CASE("Winograd's transforms stay in a thread's own memory") {
  backend::Target target = cramped();
  target.winograd = backend::Winograd::Always;
  const Step step = images(32);
  Compiled compiled(step, target, drawing(0), {.entries = {"train"}});
  CHECK(std::ranges::count_if(train_of(compiled.plan()).storage, &backend::Storage::is_local) >= 4);
  require_agreement(step, compiled);
}

TEST_CASE("a transform of few channels is not unrolled into hundreds of single stores") {
  backend::Target target = backend::make_target("x86-64-linux-avx512_skylake");
  target.winograd = backend::Winograd::Always;
  target.fusion_groups = false;
  int transforms = 0;
  const backend::Plan plan = backend::make_plan(images(32).program(), target, {"train"});
  for (const backend::Kernel& kernel : plan.kernels) {
    if (!kernel.shape_text().ends_with("x6x6x2")) continue;
    ++transforms;
    CHECK_THAT(to_string(default_schedule(kernel, target)),
               !(Catch::Contains("lanes=16") && Catch::Contains("tile4=6 tile3=6")));
  }
  CHECK(transforms > 0);
}

TEST_CASE("a fusion group gives the same bits on one thread and on two") {
  const Step step = images(16);
  const Arrays inputs = random_inputs(step.program().entry("train"), 0);
  const auto trained = [&](int threads) {
    Compiled compiled(step, cramped(threads), drawing(0), {.entries = {"train"}});
    compiled.run("train", inputs);
    return compiled.get("first.weight").bytes();
  };
  CHECK(trained(1) == trained(2));
}

TEST_CASE("there are no fusion groups that would idle threads, or whose tensors fit the cache") {
  CHECK(grouped(backend::make_plan(images(16).program(), cramped(2))) > 0);
  CHECK(grouped(backend::make_plan(images(16).program(), cramped(16))) == 0);
  backend::Target roomy = cramped();
  roomy.l2_bytes = 8 << 20;
  CHECK(grouped(backend::make_plan(images(16).program(), roomy)) == 0);
}

TEST_CASE("the arena does not jump at the batch size where fusion groups begin") {
  const auto deep = [](std::int64_t batch) {
    Step step("deep");
    Tensor x = step.input("x", {batch, 8});
    for (const char* layer : {"a", "b", "c", "d"}) x = tanh(nn::linear(step, layer, x, 32));
    step.minimize(mean(square(x)), Sgd{.learning_rate = 0.1});
    return step;
  };
  const auto arena_of = [](const backend::Plan& plan) {
    std::vector<backend::Schedule> schedules;
    for (const backend::Kernel& kernel : plan.kernels) schedules.push_back(default_schedule(kernel, cramped()));
    return backend::Executable(plan, cramped(), schedules).program().arena_bytes;
  };
  const backend::Plan few = backend::make_plan(deep(32).program(), cramped(), {"train"});
  const Step step = deep(320);
  Compiled many(step, cramped(), drawing(0), {.entries = {"train"}});
  REQUIRE(grouped(few) == 0);
  REQUIRE(grouped(many.plan()) > 0);
  CHECK(arena_of(many.plan()) <= 11 * arena_of(few));
  require_agreement(step, many);
}

TEST_CASE("a sliced kernel's text reads back, and its schedules use one thread") {
  const backend::Plan plan = backend::make_plan(transformer().program(), cramped(), {"train"});
  std::mt19937_64 random(0);
  for (const Action& action : train_of(plan).actions) {
    if (action.fusion_group < 0) continue;
    const backend::Kernel kernel = backend::parse_kernel(plan.kernels[action.kernel].text());
    CHECK(kernel.serial);
    CHECK_THAT(to_string(random_schedule(kernel, cramped(), random, 1)), Catch::Contains("parallel=0"));
  }
}

TEST_CASE("independent serial kernels run side by side") {
  Step step("towers");
  Tensor total = zeros({});
  for (const char* side : {"left", "right"}) {
    const Scope scope = step.scope(side);
    total = total + mean(square(nn::embedding_bag(step, "table", step.input(side, {150, 8}, i32), 50, 4)));
  }
  step.minimize(total / 100, Adagrad{});
  backend::Target target = backend::make_target("host");
  target.threads = 2;
  Compiled compiled(step, target, drawing(0), {.entries = {"train"}});
  std::vector<backend::Schedule> schedules;
  for (const backend::Kernel& kernel : compiled.plan().kernels) schedules.push_back(default_schedule(kernel, target));
  const backend::Executable executable(compiled.plan(), target, schedules);
  const halograd_entry& train = executable.program().entries[compiled.plan().entry_number("train")];
  CHECK(std::any_of(train.actions, train.actions + train.action_count,
                    [](const halograd_action& action) { return action.together >= 2 && action.slice == 0; }));
  require_agreement(step, compiled);
}
