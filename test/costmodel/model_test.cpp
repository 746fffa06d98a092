#include "costmodel/evaluation/evaluation.h"
#include "costmodel/training/training.h"
#include "test/costmodel/toy.h"
#include "test/support/user.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using cost::Pool;

namespace {

cost::CostModel trained(const std::vector<Pool>& pools, int steps) {
  cost::CostModel model(1, 1);
  cost::train(model, pools, {.steps = steps});
  return model;
}

double tau_on(cost::CostModel& model, const Pool& pool) {
  return cost::kendall_tau(model.predict(pool), seconds_of(pool));
}

std::ptrdiff_t likeliest(const cost::CostModel::Logits& logits) {
  return std::ranges::max_element(logits) - logits.begin();
}

} // namespace

TEST_CASE("the model learns what depends on the hardware, and carries it to new shapes and types") {
  std::vector<Pool> pools;
  for (const double lanes : {2, 8, 32}) {
    for (const double size : {100, 1000, 160, 250, 384, 600}) pools.push_back(toy_pool(lanes, size));
  }
  cost::CostModel model = trained(pools, 500);
  for (const double lanes : {2, 32}) {
    CHECK(tau_on(model, toy_pool(lanes, 300)) > 0.85);
    CHECK(tau_on(model, toy_pool(lanes, 300, "sharpen")) > 0.8);

    Pool question = toy_pool(lanes, 100);
    question.trials = {{{{"tile", 1.0}}}};
    CHECK(likeliest(model.last_decision(question).front()) == cost::class_of(lanes, std::nullopt));
  }
  CHECK(model.predict(pools[1])[0] == Approx(seconds_of(pools[1])[0]).epsilon(0.3));
  CHECK(tokens_text(model.vocabulary(), cost::Part::Task, toy_pool(2, 300, "sharpen").task) ==
        "[size=300] [type=[UNKNOWN]]");
}

TEST_CASE("a decision is written from those before it, which are in the cache") {
  // The third decision must repeat the first.
  Pool pool = toy_pool(8, 100);
  pool.trials.clear();
  for (const double first : {1, 2, 3}) {
    for (const double second : {1, 2}) {
      for (const double third : {1, 2, 3})
        pool.trials.push_back({{{"a", first}, {"b", second}, {"c", third}}, first == third ? 1.0 : 2.0});
    }
  }
  cost::CostModel model = trained({pool}, 300);
  pool.trials = {{{{"a", 3.0}}}, {{{"a", 1.0}}}, {{{"a", 2.0}}}};
  std::vector<cost::CostModel::Logits> logits = model.last_decision(pool);
  for (const char* name : {"b", "c"}) {
    for (cost::Trial& trial : pool.trials) trial.schedule.push_back({name, 1.0});
    logits = model.last_decision(pool);
  }
  for (std::size_t i = 0; i < logits.size(); ++i)
    CHECK(likeliest(logits[i]) == cost::class_of(pool.trials[i].schedule[0].value, std::nullopt));
}

TEST_CASE("the spread is large for a decision whose effect cannot be foreseen") {
  std::mt19937_64 random(1);
  std::vector<Pool> pools(200, toy_pool(8, 100));
  for (Pool& pool : pools) {
    const double luck = std::lognormal_distribution(0.0, 0.3)(random);
    pool.trials = {{.schedule = {{"sure", 0.0}, {"lucky", 0.0}}, .seconds = 1},
                   {.schedule = {{"sure", 1.0}, {"lucky", 0.0}}, .seconds = 0.8},
                   {.schedule = {{"sure", 0.0}, {"lucky", 1.0}}, .seconds = 0.8 * luck}};
    for (cost::Trial& trial : pool.trials) trial.defaults = {0, 0};
  }
  // The two are timed in different pools, since ranking one against the other pulls both predictions together.
  const Pool asked = pools.front();
  for (std::size_t i = 0; i < pools.size(); ++i) pools[i].trials.erase(pools[i].trials.begin() + (i % 2 == 0 ? 1 : 2));
  const std::vector<cost::Forecast> forecasts = trained(pools, 400).forecast(asked);
  CHECK(forecasts[1].spread < 0.06);
  double error = 0;
  for (std::size_t i = 0; i < pools.size(); i += 2)
    error += std::abs(std::log(seconds_of(pools[i])[1] * forecasts[0].seconds / forecasts[2].seconds)) / 100;
  CHECK(error > 0.2);
  CHECK(forecasts[2].spread == Approx(error).margin(0.08));
}

TEST_CASE("the model reads a kernel's structure") {
  std::vector<Pool> pools;
  for (const auto& [operation, best_tile] : {std::pair("exp", 2), {"add", 32}}) {
    pools.push_back(toy_pool(best_tile, 100));
    pools.back().hardware.clear();
    pools.back().structure = {{{"op.name", "mul"}}, {{"op.name", operation}}};
  }
  cost::CostModel model = trained(pools, 400);
  for (const Pool& pool : pools) CHECK(tau_on(model, pool) > 0.8);
}

TEST_CASE("a prediction depends on neither its neighbours in a batch nor the order of keys") {
  const Pool pool = toy_pool(8, 100);
  cost::CostModel model = trained({pool}, 20);
  const std::vector<double> together = model.predict(pool);
  CHECK(together[0] != together[77]);

  Pool alone = pool;
  alone.trials = {pool.trials[77]};
  std::ranges::reverse(alone.hardware);
  std::ranges::reverse(alone.trials[0].schedule);
  CHECK(model.predict(alone)[0] == Approx(together[77]).epsilon(1e-5));

  alone.hardware.push_back({"a_note", "unknown"});
  alone.task.push_back({"a_note", 3.0});
  CHECK(model.predict(alone)[0] == Approx(together[77]).epsilon(1e-5));

  // Beside a longer sentence, a short one is followed by padding that it must not see.
  alone.trials[0].schedule.pop_back();
  const double short_one = model.predict(alone)[0];
  alone.trials.push_back(pool.trials[3]);
  CHECK(model.predict(alone)[0] == Approx(short_one).epsilon(1e-5));
}

TEST_CASE_METHOD(User, "a model goes on from its file, and growing its vocabulary changes no prediction") {
  const Pool pool = toy_pool(8, 100);
  cost::CostModel first = trained({pool, toy_pool(4, 1000)}, 30);
  first.save("toy.model");
  cost::CostModel model = cost::CostModel::load("toy.model", 1);
  const std::vector<double> before = model.predict(pool);
  CHECK(before == first.predict(pool));

  Pool other = toy_pool(64, 300, "sharpen");
  const std::vector<double> unseen = model.predict(other);
  std::mt19937_64 random(1);
  const int rows = model.vocabulary().rows();
  model.grow(std::span(&other, 1), random);
  CHECK(model.vocabulary().rows() > rows);
  CHECK_THAT(model.predict(pool), Catch::Approx(before).epsilon(1e-4));
  CHECK_THAT(model.predict(other), Catch::Approx(unseen).epsilon(1e-4));

  for (cost::Trial& trial : other.trials) trial.schedule[0].name = "block";
  CHECK(tau_on(model, other) < 0.5);
  cost::train(model, std::span(&other, 1), {.steps = 200});
  CHECK(tau_on(model, other) > 0.85);
}

TEST_CASE("failed schedules rank last, and failures alone teach nothing") {
  Pool pool = toy_pool(8, 100);
  for (cost::Trial& trial : pool.trials) {
    if (cost::number_in(trial.schedule, "tile") == 8) trial.seconds.reset();
  }
  const std::vector<double> costs = trained({pool}, 200).predict(pool);
  const auto slowest = std::ranges::max_element(costs) - costs.begin();
  CHECK_FALSE(pool.trials[slowest].seconds.has_value());

  for (cost::Trial& trial : pool.trials) trial.seconds.reset();
  CHECK_THROWS_WITH(trained({pool}, 1), Contains("no record has a time"));
}

TEST_CASE("records at the limits of fields and sizes are read by the model") {
  Pool pool;
  const auto fields = [](std::size_t count, const std::string& stem, double value) {
    cost::Fields made;
    for (std::size_t i = 0; i < count; ++i) made.push_back({stem + std::to_string(i), value * static_cast<double>(i)});
    return made;
  };
  pool.hardware = fields(cost::most_hardware_fields, "cache.", 1e300);
  pool.task = fields(cost::most_task_fields, "extent", -1e-300);
  pool.trials = {
      {fields(cost::most_decisions, "tile", 3), 1e-12}, {fields(cost::most_decisions, "tile", 1e18), 1e12}, {{}, 1.0}};
  for (const double seconds : trained({pool}, 5).predict(pool)) CHECK(std::isfinite(seconds));
}

TEST_CASE_METHOD(User, "a model file of another version, and a damaged one, are refused") {
  trained({toy_pool(8, 100)}, 1).save("toy.model");
  const std::string bytes = read_file("toy.model");
  const auto load_with = [&](const std::string& old_text, const std::string& new_text) {
    write_file("other.model", std::string(bytes).replace(bytes.find(old_text), old_text.size(), new_text));
    return cost::CostModel::load("other.model");
  };
  CHECK_THROWS_WITH(load_with(R"("version":"2")", R"("version":"7")"),
                    "other.model: it has model version 7, and this halograd reads up to 2");
  CHECK_THROWS_WITH(load_with("cost model", "cost table"), Contains("not a cost model"));
  CHECK_THROWS_WITH(load_with("first_row", "first_cow"), Contains("vocabulary is damaged"));
  CHECK_THROWS_WITH(load_with("spread.bias", "spread.bean"), Contains("'spread.bias' is missing"));
  CHECK_THROWS_WITH(load_with("next.bias", "next.bean"), Contains("'next.bias' is missing"));
  write_file("other.model", bytes.substr(0, bytes.size() / 2));
  CHECK_THROWS_WITH(cost::CostModel::load("other.model"), Contains("cannot load a cost model from other.model"));
}
