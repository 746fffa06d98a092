#include "test/backends/gpu/steps.h"

#include <catch2/catch.hpp>

#include "test/support/attention.h"

namespace halograd::testing {

Step product(int rows, int inner, int columns) {
  Step step("product");
  const Tensor x = step.input("x", {rows, inner});
  const Tensor w = step.fixed_input("w", {columns, inner});
  const Tensor y = tanh(linear(x, w) / 8);
  step.output("y", y);
  step.output("dw", grad(square(y), w));
  return step;
}

Step convolution() {
  Step step("convolution");
  const Tensor x = step.input("x", {3, 4, 6, 6});
  const Tensor y = nn::conv2d(step, "conv", x, 8, 3, {.stride = 2, .padding = 1});
  step.output("dx", grad(square(y), x));
  return step;
}

Step normalising(int width) {
  Step step("normalising");
  const Tensor x = step.input("x", {11, width}) * step.parameter("scale", {width}, init::uniform(1, 2));
  const Tensor y = softmax(nn::layer_norm(step, "norm", x));
  step.output("y", y);
  step.minimize(cross_entropy(8 * y, step.input("label", {11}, i32)), Sgd{0.5});
  return step;
}

backend::PlanChooser grouping(std::int64_t rows, std::int64_t columns) {
  return [=](const backend::Subject&, const backend::Choice& choice) {
    if (choice.name == "columns") return std::min(columns, choice.legal_up_to);
    if (choice.name != "part") return choice.preferred;
    const auto found = std::ranges::lower_bound(choice.legal, rows);
    return found != choice.legal.end() ? *found : choice.legal.back();
  };
}

namespace {

/// Each example goes through the loop by itself.
Step recurrent() {
  Step step("recurrent");
  const Tensor x = step.input("x", {5, step.axis("time", 6), 4});
  step.minimize(mean(square(nn::lstm(step, "lstm", x, 8))), Sgd{0.5});
  return step;
}

Step reductions(int rows, int columns) {
  Step step("reductions");
  const Tensor x = step.input("x", {rows, columns});
  step.output("rows", max(x, 1) + sum(x, 1));
  step.output("columns", sum(square(x), 0));
  step.output("any", max(x > 0.9, 1));
  return step;
}

Tensor ids_from(const Tensor& x, int limit) { return cast(abs(x) * 1000, i32) % limit; }

Step scatters() {
  Step step("scatters");
  const Tensor table = step.fixed_input("table", {37, 5});
  const Tensor ids = ids_from(step.input("x", {30, 40}), 37);
  step.output("rows", grad(square(embedding(ids, table)), table));
  // Here each column has rows of its own.
  const Tensor picked = compute({ids.dim(0), 5}, [&](Index i, Index j) { return table(ids(i, j), j); });
  step.output("elements", grad(square(picked), table));
  return step;
}

Step distinct(DType type) {
  Step step("distinct");
  const Unique found = unique(cast(ids_from(step.input("x", {50, 7}), 211), type) - 100);
  step.output("values", found.values);
  step.output("inverse", found.inverse);
  step.output("counts", found.counts);
  return step;
}

} // namespace

std::vector<FormCase> form_cases() {
  return {{product(36, 44, 40),
           "staged=1 row_tile=4 column_tile=8 column_threads=4 row_threads=8 split=2 lanes=4 overlap=1"},
          {product(36, 44, 40),
           "staged=1 row_tile=8 column_tile=1 column_threads=32 row_threads=4 split=1 chunk=4 overlap=0 unroll=2"},
          {product(13, 19, 11),
           "staged=1 row_tile=2 column_tile=4 column_threads=4 row_threads=8 split=1 chunk=32 overlap=1"},
          {convolution(), "staged=1 row_tile=1 column_tile=4 split=2 lanes=4"},
          {reductions(9, 600), "along=1 lanes=4 reducers=32 threads=2 split=2 tile=2 unroll=1"},
          {reductions(9, 300), "along=1 lanes=1 reducers=512 threads=1 split=1"},
          {reductions(75, 44), "along=0 lanes=4 reducers=4 threads=8 split=4 tile=2 unroll=2"},
          {scatters(), "threads=32 owners=8"},
          {scatters(), "threads=64 owners=1"},
          {distinct(i32), "threads=32 ways=2"},
          {distinct(i64), "threads=32 ways=8"},
          {distinct(i32), "threads=512"},
          {normalising(40), "along=1 lanes=4 reducers=8", grouping(4)},
          {normalising(33), "along=1 lanes=1 reducers=64", grouping(1)},
          {attending(17, spellings().at("causal")), "staged=1", grouping(8)},
          {attending(17, spellings().at("causal")), "staged=1", grouping(8, 8)},
          {recurrent(), "staged=0", grouping(2)}};
}

Compiled::Scheduler preferring(const std::string& wanted) {
  return [wanted](const backend::Kernel& kernel, const backend::Target& target) {
    return closest_schedule(kernel, target, backend::parse_schedule(wanted));
  };
}

void require_agreement(const FormCase& form, const backend::Target& target, std::shared_ptr<runtime::Device> device) {
  const backend::PlanChooser ungrouped = [](const backend::Subject&, const backend::Choice& choice) {
    return choice.name == "part" ? 0 : choice.preferred;
  };
  Compiled compiled(form.step, target, preferring(form.wanted),
                    {.device = std::move(device), .plan = form.plan ? form.plan : ungrouped});
  REQUIRE(std::ranges::any_of(compiled.plan().kernels, [&](const backend::Kernel& kernel) {
    const backend::Schedule taken = preferring(form.wanted)(kernel, target);
    return std::ranges::all_of(backend::parse_schedule(form.wanted), [&](const backend::Decision& decision) {
      return std::ranges::find(taken, decision) != taken.end();
    });
  }));
  require_agreement(form.step, compiled);
}

void require_training_agreement(const Step& step, std::uint64_t schedule_seed, const backend::Target& target,
                                std::shared_ptr<runtime::Device> device) {
  Compiled compiled(step, target, drawing(schedule_seed),
                    {.device = std::move(device), .entries = {"train"}, .plan = drawing_plan(schedule_seed)});
  require_agreement(step, compiled, 2, -1, 2e-3);
}

} // namespace halograd::testing
