#include "costmodel/evaluation/evaluation.h"

#include <set>

#include <catch2/catch.hpp>

#include "test/costmodel/toy.h"

using namespace halograd::cost;
using halograd::test::toy_pool;
using Numbers = std::vector<double>;

namespace {

std::vector<Pool> toy_corpus() {
  std::vector<Pool> pools;
  double size = 100;
  for (const char* type : {"matmul", "convolution", "attention", "map"}) {
    for (int i = 0; i < 3; ++i) {
      size += 50;
      for (const double lanes : {2, 32}) pools.push_back(toy_pool(lanes, size, type));
    }
  }
  return pools;
}

} // namespace

TEST_CASE("top-k and tau have their known values") {
  const Ranking ranking = judge_ranking(Numbers{1, 2, 3, 4, 5, 6}, Numbers{8, 4, 6, 7, 5, 2});
  CHECK(ranking.top1 == Approx(0.25));
  CHECK(ranking.top5 == Approx(0.5));
  CHECK(ranking.top10 == Approx(1));
  CHECK(ranking.tau == Approx(-7.0 / 15));
  CHECK(judge_ranking(Numbers{1, 2, 3}, Numbers{INFINITY, 1, 2}).top1 == 0);
  CHECK(judge_ranking(Numbers{0, 0}, Numbers{1, 2}).top1 == Approx(0.75).margin(0.08));
  // Two concordant pairs, six discordant, and ties on both sides.
  CHECK(kendall_tau(Numbers{12, 2, 1, 12, 2}, Numbers{1, 4, 7, 1, 0}) == Approx(-4 / std::sqrt(8.0 * 9)));
}

TEST_CASE("no split tests on what it trains on") {
  std::vector<Pool> pools = toy_corpus();
  pools[6].trials[0].source = "model"; // which leaves too few others
  pools[7].trials[0].source = simulated;
  const std::vector<Split> splits = make_splits(pools);
  REQUIRE(splits.size() == 5);
  for (const Split& split : splits) {
    CAPTURE(split.name);
    std::set<std::string> known;
    for (const std::size_t i : split.training)
      known.insert({pools[i].shape, word_in(pools[i].task, "type"), key_of(pools[i].hardware)});
    for (const std::size_t i : split.test) {
      CHECK((i != 6 && i != 7));
      CHECK_FALSE(known.contains(pools[i].shape));
      CHECK(known.contains(key_of(pools[i].hardware)) != split.is_of_hardware);
    }
    CHECK_FALSE(known.contains(split.name));
  }
  CHECK(make_splits({toy_pool(2, 100), toy_pool(4, 100)}).empty());
}

TEST_CASE("the evaluation shows what hardware tokens are worth, beside its baselines") {
  std::vector<Pool> pools = toy_corpus();
  for (Pool& pool : pools) {
    for (Trial& trial : pool.trials) trial.estimate = -trial.seconds.value_or(0);
  }
  Split split = make_splits(pools).front();
  split.is_of_hardware = true;
  std::map<std::string, std::optional<Ranking>> found;
  for (const Standing& standing : evaluate(pools, split, {.training = {.steps = 300}, .threads = 2}))
    found[standing.ranker] = standing.ranking;
  const auto tau = [&](const char* ranker) { return found.at(ranker).value_or(Ranking{0, 0, NAN}).tau; };
  CHECK(tau("model") > 0.8);
  CHECK(tau("model without hardware") < 0.4);
  CHECK(tau("model with swapped tokens") < 0);
  CHECK(tau("boosted trees") > 0.8);
  CHECK(tau("cycle estimate") == Approx(-1));
  CHECK(tau("random order") == 0);
  CHECK_FALSE(found.at("noise ceiling").has_value());
  CHECK_FALSE(found.at("default heuristic").has_value());
}

TEST_CASE("several seeds give a range") {
  const std::vector<Pool> pools = toy_corpus();
  const Split split = make_splits(pools).front();
  const auto model_with = [&](std::uint64_t seed, int seeds) {
    return evaluate(pools, split, {.training = {.steps = 3, .seed = seed}, .seeds = seeds}).front();
  };
  const double first = model_with(0, 1).ranking.value_or(Ranking()).tau;
  const double second = model_with(1, 1).ranking.value_or(Ranking()).tau;
  const Standing both = model_with(0, 2);
  REQUIRE(first != second);
  CHECK(both.ranking.value_or(Ranking()).tau == Approx((first + second) / 2));
  CHECK(both.range.value_or(Ranking()).tau == Approx(std::abs(first - second)));
}
