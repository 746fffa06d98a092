// Lookups, unique and updates of rows, against known values and against the interpreter.

#include <set>

#include <catch2/catch.hpp>

#include "test/support/compiled.h"

using namespace halograd;
using namespace halograd::testing;
using Catch::Contains;

namespace {

using Values = std::vector<double>;

Array integers(const Values& values, DType type = i32) { return Array::of(type, values); }

/// Row r is 10r, 10r + 1, and so on.
Tensor counting_table(Step& step, std::int64_t rows, std::int64_t width) {
  return step.parameter("table", {rows, width}, [](const Shape& shape, const Tensor&) {
    return compute(shape, [](Index r, Index k) { return cast(10 * r + k, f32); });
  });
}

/// The same rule, which sees the whole table.
template <class Rule> struct Densely {
  void operator()(Update& update) const { rule(update); }

  Rule rule;
  double learning_rate = rule.learning_rate;
};

struct SignDescent {
  void operator()(Update& update) const {
    const Tensor visits = update.state("visits", {update.parameter.dim(0)}, 0);
    const Tensor calls = update.state("calls", {}, 0);
    update.assign(visits, visits + 1);
    update.assign(calls, calls + 1);
    update.assign(update.parameter, update.parameter - update.rate * sign(update.gradient) / unsqueeze(visits, 1));
  }
  static bool is_sparse() { return true; }

  double learning_rate = 1;
};

/// Two lookups of one table, one of them in bags with padding, and a table of single numbers.
Step recommender(const Optimizer& optimizer, const MinimizeOptions& options = {}, std::int64_t rows = 7,
                 std::int64_t width = 19) {
  Step step("recommender");
  const Tensor table = step.parameter("table", {rows, width}, init::uniform(-1, 1));
  const Tensor one = step.input("one", {6}, i64);
  const Tensor pooled = embedding_bag(step.input("bag", {6, 3}, i32), table, {.padding_id = 1});
  const Tensor bias = embedding(one, step.parameter("bias", {rows}, init::uniform(-1, 1)));
  step.minimize(mse_loss(sum(pooled * tanh(embedding(one, table)), 1) + bias, step.input("y", {6})), optimizer,
                options);
  return step;
}

Step decoder(const Optimizer& optimizer, std::int64_t words, const nn::ShortlistOptions& layer,
             const MinimizeOptions& options = {}) {
  Step step("decoder");
  const Tensor source = step.input("source", {4, 3}, i32);
  const Tensor lexicon = step.state("lexicon", {3, 2}, i32, [&](const Shape& shape, const Tensor&) {
    return compute(shape, [&](Index word, Index k) { return words - 1 - 3 * word - k; });
  });
  const Tensor hidden = tanh(nn::linear(step, "fc", step.input("x", {4, 2, 5}), 17));
  const nn::Shortlist out =
      nn::shortlist(step, "out", hidden, words, step.input("next", {4, 2}, i32), source, lexicon, layer);
  step.output("words", out.words);
  step.output("targets", out.targets);
  step.output("full", cross_entropy(out.full_logits, step.input("label", {4, 2}, i32)));
  step.minimize(out.loss, optimizer, options);
  return step;
}

/// No kernel and no copy of "train" may run over this many elements.
void check_no_work_of(const Step& step, double elements) {
  const backend::Plan plan = backend::make_plan(step.program(), backend::make_target(), {"train"});
  const backend::EntryPlan& train = plan.entries[plan.entry_number("train")];
  for (const backend::Storage& storage : train.storage) CHECK((storage.variable || storage.bytes < elements));
  for (const backend::Action& action : train.actions) {
    if (action.kernel >= 0)
      CHECK(plan.kernels[action.kernel].points(plan.kernels[action.kernel].all_axes()) < elements);
  }
}

/// The table after these batches of one id each, where the loss is the sum of their rows times 1 and 3.
Values table_after(const Optimizer& optimizer, const std::vector<Values>& batches,
                   const MinimizeOptions& options = {}) {
  Step step("rows");
  const Tensor rows = embedding(step.input("ids", {6}, i32), counting_table(step, 3, 2), {.padding_id = -1});
  step.minimize(sum(rows * constant({2}, {1, 3})), optimizer, options);
  Compiled compiled(step);
  for (const Values& ids : batches) compiled.run("train", {{"ids", integers(ids)}});
  return compiled.get("table").values();
}

} // namespace

TEST_CASE("unique gives sorted values, inverse positions and counts", "[gpu]") {
  Step step("unique");
  const Unique found = unique(step.input("x", {3, 2}, i64));
  step.output("values", found.values);
  step.output("inverse", found.inverse);
  step.output("counts", found.counts);
  step.output("mean", mean(cast(found.counts, f32)));
  Compiled compiled(step, GENERATE(0, 1, 2));
  Arrays out = compiled.run("predict", {{"x", integers({7, -5e15, 7, 0x1p62, 0, 7}, i64)}});
  CHECK(out["values"].values() == Values{-5e15, 0, 7, 0x1p62, 0, 0});
  CHECK(out["inverse"].values() == Values{2, 0, 2, 3, 1, 2});
  CHECK(out["counts"].values() == Values{1, 1, 3, 1, 0, 0});
  CHECK(out["mean"].values() == Values{1.5});
  out = compiled.run("predict", {{"x", integers({4, 4}, i64)}});
  CHECK(out["values"].values() == Values{4, 0, 0, 0, 0, 0});
  CHECK(out["mean"].values() == Values{2});
}

TEST_CASE("every way to find distinct ids matches the interpreter") {
  const std::int64_t limit = GENERATE(1, 64, 65, 3000, 1'000'000, INT32_MAX);
  Step step("unique");
  const Tensor ids = cast(abs(step.input("x", {41, 5})) * 40, i64) * 982'451'653 % limit;
  for (const auto& [name, found] :
       {std::pair("a", unique(ids, {.limit = limit})), std::pair("b", unique(cast(ids - 9, i32))),
        std::pair("c", unique(cast(transpose(ids), u8)))}) {
    step.output(name + std::string("_values"), found.values);
    step.output(name + std::string("_counts"), found.counts);
    step.output(name + std::string("_inverse"), found.inverse);
  }
  for (const std::uint64_t seed : {0, 1, 2}) {
    Compiled compiled(step, seed);
    require_agreement(step, compiled);
  }
}

TEST_CASE("unique reports a capacity that is too small, and an id past its limit", "[gpu]") {
  Step step("unique");
  step.output("values", unique(step.input("x", {4}, i32), {.capacity = 2, .limit = 10}).values);
  Compiled compiled(step);
  CHECK(compiled.run("predict", {{"x", integers({9, 3, 9, 3})}})["values"].values() == Values{3, 9});
  CHECK_THROWS_WITH(compiled.run("predict", {{"x", integers({9, 3, 1, 3})}}),
                    Contains("distinct values in a unique is 3, which is more than the capacity of 2"));
  CHECK_THROWS_WITH(compiled.run("predict", {{"x", integers({9, 3, 10, 3})}}), Contains("'x' is 10 at position [2]"));
  CHECK_THROWS_WITH(unique(zeros({3})), Contains("must be integers"));
  CHECK_THROWS_WITH(deserialize(serialize(step), {.batch = 9}), Contains("batch size cannot be changed"));
}

TEST_CASE("bags pool by sum, mean and maximum, and an empty one gives zeros", "[gpu]") {
  Step step("bags");
  const Tensor ids = step.input("ids", {3, 3}, i32);
  const Tensor weights = step.input("weights", {3, 3});
  const Tensor table = counting_table(step, 4, 2) - 25;
  step.output("sum", embedding_bag(ids, table, {.mode = BagMode::Sum, .padding_id = -1}));
  step.output("mean", embedding_bag(ids, table, {.padding_id = -1}));
  step.output("max", embedding_bag(ids, table, {.mode = BagMode::Max, .padding_id = -1}));
  step.output("weighted", embedding_bag(ids, table, {.mode = BagMode::Sum, .weights = weights, .padding_id = -1}));
  step.output("weighted_mean", embedding_bag(ids, table, {.weights = weights, .padding_id = -1}));
  Arrays out = Compiled(step).run("predict", {{"ids", integers({0, -1, 2, -1, -1, -1, 3, 3, 3})},
                                              {"weights", Array::of(f32, {1, NAN, 3, 1, 1, 1, 2, 1, 1})}});
  require_close(out["sum"].values(), {-30, -28, 0, 0, 15, 18});
  require_close(out["mean"].values(), {-15, -14, 0, 0, 5, 6});
  require_close(out["max"].values(), {-5, -4, 0, 0, 5, 6});
  require_close(out["weighted"].values(), {-40, -36, 0, 0, 20, 24});
  require_close(out["weighted_mean"].values(), {-10, -9, 0, 0, 5, 6});
  CHECK_THROWS_WITH(embedding_bag(ids, table, {.mode = BagMode::Max, .weights = weights}),
                    Contains("takes no weights"));
}

TEST_CASE("hashed ids keep their rows from release to release") {
  Step step("hashed");
  const Tensor ids = step.input("ids", {2}, i64);
  step.output("rows", hash_ids(ids, 1000));
  step.output("found", embedding(ids, arange(1000), {.padding_id = 1234567, .hashed = true}));
  Arrays out = Compiled(step).run("predict", {{"ids", integers({0, 1234567}, i64)}});
  // SplitMix64's first outputs for these two seeds.
  const Values rows = {(0xE220A8397B1DCDAFU & INT64_MAX) % 1000, 6457827717110365317U % 1000};
  CHECK(out["rows"].values() == rows);
  CHECK(out["found"].values() == Values{rows[0], 0});
}

TEST_CASE("repeated ids are merged before the update, by sum or by mean") {
  const std::vector<Values> ids = {{0, 2, 2, 0, 2, 2}};
  CHECK(table_after(Sgd{1}, ids) == Values{-2, -5, 10, 11, 16, 9});
  CHECK(table_after(Sgd{1}, {{1, 1, 1, 1, 1, 1}}) == Values{0, 1, 4, -7, 20, 21});
  CHECK(table_after(LazyAdam{1}, {{-1, -1}}) == Values{0, 1, 10, 11, 20, 21});
  require_close(table_after(Adagrad{1}, ids), {-1, 0, 10, 11, 19, 20});
  const MinimizeOptions mean{.normalization = GradientNormalization::Mean};
  for (const Optimizer& optimizer : {Optimizer(Sgd{1}), Optimizer(Sgd{.learning_rate = 1, .momentum = 0.9})})
    CHECK(table_after(optimizer, {{0, 2, 2, -1, 2, 2}}, mean) == Values{-1, -2, 10, 11, 19, 18});
}

TEST_CASE("a mean counts the ids of the batch, however often a formula reads them") {
  const MinimizeOptions mean{.normalization = GradientNormalization::Mean};
  using Loss = std::function<Tensor(const Tensor& ids, const Tensor& table)>;
  const auto after = [&](const Loss& loss) {
    Step step("mean");
    step.minimize(loss(step.input("ids", {4}, i32), counting_table(step, 3, 2)), Sgd{1}, mean);
    Compiled compiled(step);
    compiled.run("train", {{"ids", integers({0, 0, 0, 2})}});
    return compiled.get("table").values();
  };
  const Values expected = {-1, 0, 10, 11, 19, 20};
  CHECK(after([](const Tensor& ids, const Tensor& table) {
          return 0.25 * sum(embedding(ids, table)) + 0.75 * sum(embedding_bag(ids, table, {.mode = BagMode::Sum}));
        }) == expected);
  CHECK(after([](const Tensor& ids, const Tensor& table) {
          return sum(compute(ids.shape(), [&](Index i) { return table(ids(i), 0) + table(ids(i), 1); }));
        }) == expected);
  CHECK_THROWS_WITH(after([](const Tensor& ids, const Tensor& table) { return sum(embedding(ids, 2 * table)); }),
                    Contains("cannot count the uses of 'table'"));
}

TEST_CASE("row-wise Adagrad feeds one accumulator with the row's mean squared gradient") {
  const double first = 1 / std::sqrt(5.0);
  const double both = first + 2 / std::sqrt(5.0 + 20.0);
  require_close(table_after(RowwiseAdagrad{1}, {{0, 1}, {1, 1}}),
                {-first, 1 - 3 * first, 10 - both, 11 - 3 * both, 20, 21});
}

TEST_CASE("lazy Adam leaves a row alone until it is looked up again") {
  // With a constant gradient, a row's nth visit at step t moves it by this much.
  const auto move = [](int n, int t) {
    return (1 - std::pow(0.9, n)) / std::sqrt(1 - std::pow(0.999, n)) * std::sqrt(1 - std::pow(0.999, t)) /
           (1 - std::pow(0.9, t));
  };
  const double twice = move(1, 1) + move(2, 3);
  const Values expected = {-twice, 1 - twice, 10 - move(1, 2), 11 - move(1, 2), 20, 21};
  require_close(table_after(LazyAdam{1}, {{0}, {1}, {0}}), expected);
  require_close(table_after(LazyAdam{1}, {{0}, {0}, {1}, {1}, {0}, {0}}, {.accumulate = 2}), expected);
}

TEST_CASE("a user's optimizer can be sparse, with state for each row and for all") {
  CHECK(table_after(SignDescent{}, {{0, 0, 1}, {1}}) == Values{-1, 0, 8.5, 9.5, 20, 21});
}

TEST_CASE("sparse updates equal dense ones") {
  const auto compare = [](const auto& rule, const MinimizeOptions& options) {
    for (const auto& build : std::vector<std::function<Step(const Optimizer&)>>{
             [&](const Optimizer& o) { return recommender(o, options); },
             [&](const Optimizer& o) { return decoder(o, 12, {.top = 2, .padding_id = 0}, options); }}) {
      const ir::Program program = build(rule).program();
      Interpreter sparse(program);
      Interpreter dense(build(Densely<std::decay_t<decltype(rule)>>{rule}).program());
      for (int call = 0; call < 4; ++call) {
        for (Interpreter* one : {&sparse, &dense}) one->run("train", random_inputs(program.entry("train"), call, 3));
      }
      for (const auto& [name, value] : dense.variables)
        require_close(sparse.variables.at(name).values(), value.values(), 1e-9);
    }
  };
  compare(Sgd{0.1}, {.clip_norm = 0.1});
  compare(Adagrad{.learning_rate = 0.1, .initial_accumulator = 0.1}, {.skip_non_finite = true});
  compare(RowwiseAdagrad{0.1}, {.accumulate = 2});
  compare(RowwiseAdagrad{0.1}, {.normalization = GradientNormalization::Mean});
}

TEST_CASE("sparse steps match the interpreter under default and random schedules") {
  const std::uint64_t seed = GENERATE(0, 1, 2);
  const MinimizeOptions mean{.normalization = GradientNormalization::Mean};
  Step pooled("pooled");
  const Tensor ids = pooled.input("ids", {5, 4}, i64);
  const Tensor weights = nn::linear(pooled, "weights", pooled.input("x", {5, 3}), 4);
  const Tensor top =
      nn::embedding_bag(pooled, "top", ids, 1, 9, {.mode = BagMode::Max, .padding_id = 0, .hashed = true});
  const Tensor total = nn::embedding_bag(pooled, "total", ids, 3, 9, {.mode = BagMode::Sum, .weights = weights});
  const Tensor once = nn::embedding(pooled, "once", unique(ids).values, 3, 33);
  pooled.minimize(sum(top * total) + sum(square(once)), LazyAdam{0.1}, mean);
  for (const Step& step :
       {pooled, recommender(Adagrad{0.1}), recommender(LazyAdam{0.1}, mean, 3, 1),
        recommender(RowwiseAdagrad{0.1}, {.clip_norm = 0.5}, 9000, 64),
        decoder(Adagrad{.learning_rate = 0.1, .initial_accumulator = 0.1}, 40, {.top = 4, .padding_id = 1}),
        decoder(Sgd{0.1}, 300, {.top = 270, .bias = false, .full_evaluation = false}, {.skip_non_finite = true})}) {
    CAPTURE(seed, step.name());
    Compiled compiled(step, seed);
    require_agreement(step, compiled, 3);
  }
}

TEST_CASE("a sparse step does no work and has no workspace in proportion to its tables") {
  constexpr std::int64_t rows = 50'000'000;
  for (const Optimizer& optimizer : std::vector<Optimizer>{Sgd{}, Adagrad{}, RowwiseAdagrad{}, LazyAdam{}}) {
    for (const MinimizeOptions& options : {MinimizeOptions{},
                                           {.clip_norm = 1},
                                           {.skip_non_finite = true},
                                           {.normalization = GradientNormalization::Mean}}) {
      check_no_work_of(recommender(optimizer, options, rows, 64), 1e5);
      check_no_work_of(decoder(optimizer, rows, {.top = 4}, options), 1e5);
    }
  }
  Step single("single");
  single.minimize(sum(nn::embedding(single, "table", single.input("id", {1}, i32), rows, 8)), Sgd{});
  check_no_work_of(single, 1e5);
}

TEST_CASE("a table that is also read whole has one dense gradient") {
  Step step("tied");
  const Tensor table = counting_table(step, 3, 1);
  step.minimize(sum(embedding(step.input("ids", {2}, i32), table)) + 0.5 * sum(table), Sgd{1});
  Compiled compiled(step);
  compiled.run("train", {{"ids", integers({2, 2})}});
  CHECK(compiled.get("table").values() == Values{-0.5, 9.5, 17.5});
}

TEST_CASE("two losses update the rows of one table in turn") {
  Step step("twice");
  const Tensor table = counting_table(step, 3, 1);
  const Tensor ids = step.input("ids", {2}, i32);
  step.minimize(sum(embedding(ids, table)), Sgd{1});
  step.minimize(sum(square(embedding(ids, table))), Sgd{0.25}, {.name = "second"});
  Compiled compiled(step);
  compiled.run("train", {{"ids", integers({1, 2})}});
  CHECK(compiled.get("table").values() == Values{0, 4.5, 9.5});
}

TEST_CASE("an id out of range is named, and no row changes", "[gpu]") {
  const Step step = recommender(Adagrad{});
  Compiled compiled(step, GENERATE(0, 1));
  const Values before = compiled.get("table").values();
  Arrays inputs = random_inputs(step.program().entry("train"), 1);
  inputs["bag"].elements[7].integer = 7;
  CHECK_THROWS_WITH(compiled.run("train", inputs), Contains("'bag' is 7 at position [2, 1], outside 0 to 6"));
  inputs["bag"].elements[7].integer = 6;
  inputs["one"].elements[5].integer = -(std::int64_t{1} << 32);
  CHECK_THROWS_WITH(compiled.run("train", inputs), Contains("'one' is -4294967296 at position [5]"));
  CHECK(compiled.get("table").values() == before);
  CHECK(compiled.get("table.sum").values() == Values(before.size()));
}

TEST_CASE("a shortlist is the union of padding, targets, top words and the lexicon's rows") {
  const Step step = decoder(Sgd{0}, 20, {.top = 2, .padding_id = 5});
  Compiled compiled(step);
  Arrays inputs = random_inputs(step.program().entry("predict"), 1, 1);
  inputs["source"] = integers({2, 5, 2});
  inputs["next"] = inputs["label"] = integers({9, 13});
  Arrays out = compiled.run("predict", inputs);
  Values words = {0, 1, 5, 9, 12, 13};
  words.resize(20);
  CHECK(out["words"].values() == words);
  CHECK(out["targets"].values() == Values{3, 5});
  // Evaluation has the full softmax, and training a smaller one.
  require_close(compiled.run("evaluate", inputs)["loss"].values(), out["full"].values());
  CHECK(compiled.run("train", inputs)["loss"].values()[0] < out["full"].values()[0] - 0.3);
  inputs["next"] = integers({5, 9});
  CHECK(compiled.run("predict", inputs)["targets"].values() == Values{-1, 3});
  inputs["next"] = integers({5, 20});
  CHECK_THROWS_WITH(compiled.run("train", inputs), Contains("'next' is 20 at position [0, 1], outside 0 to 19"));
  inputs["next"] = integers({0, 1});
  inputs["source"] = integers({2, 2, 3});
  CHECK_THROWS_WITH(compiled.run("train", inputs), Contains("'source' is 3 at position [0, 2], outside 0 to 2"));
  inputs["source"] = integers({0, 0, 2});
  CHECK_THROWS_WITH(Compiled(decoder(Sgd{}, 7, {})).run("train", inputs),
                    Contains("lexicon's word for a source token is -1 at position [0, 2, 1]"));
}

TEST_CASE("the kernels of sparse steps are read back from their text") {
  std::set<std::string> kinds;
  for (const Step& step : {recommender(Adagrad{}, {}, 100'000, 32), decoder(Sgd{}, 100'000, {})}) {
    for (const backend::Kernel& kernel : kernels_of(step))
      kinds.insert(kernel_kind(backend::parse_kernel(kernel.text())));
  }
  for (const char* kind : {"unique", "lookup", "bag", "patch"}) CHECK(kinds.contains(kind));
}
