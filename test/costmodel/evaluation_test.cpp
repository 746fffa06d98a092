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
  CHECK(ranking.tau == Approx(-7.0 / 15));
  CHECK(judge_ranking(Numbers{1, 2, 3}, Numbers{INFINITY, 1, 2}).top1 == 0);
  CHECK(judge_ranking(Numbers{0, 0}, Numbers{1, 2}).top1 == Approx(0.75).margin(0.08));
  // Two concordant pairs, six discordant, and ties on both sides.
  CHECK(kendall_tau(Numbers{12, 2, 1, 12, 2}, Numbers{1, 4, 7, 1, 0}) == Approx(-4 / std::sqrt(8.0 * 9)));
}

TEST_CASE("no split tests on what it trains on") {
  std::vector<Pool> pools = toy_corpus();
  pools[6].trials[0].source = "model"; // which leaves too few others
  const std::vector<Split> splits = make_splits(pools);
  REQUIRE(splits.size() == 4);
  for (const Split& split : splits) {
    CAPTURE(split.name);
    std::set<std::string> known;
    for (const std::size_t i : split.training)
      known.insert({pools[i].shape, word_in(pools[i].task, "type"), key_of(pools[i].hardware)});
    for (const std::size_t i : split.test) {
      CHECK(i != 6);
      CHECK_FALSE(known.contains(pools[i].shape));
      CHECK(known.contains(key_of(pools[i].hardware)) == (split.name != "configuration"));
    }
    CHECK_FALSE(known.contains(split.name));
  }
  CHECK(make_splits({toy_pool(2, 100), toy_pool(4, 100)}).empty());
}

TEST_CASE("the evaluation shows what hardware tokens are worth, beside its baselines") {
  const std::vector<Pool> pools = toy_corpus();
  std::map<std::string, std::optional<Ranking>> found;
  for (const Standing& standing : evaluate(pools, make_splits(pools).front(), {.steps = 300}, 2))
    found[standing.ranker] = standing.ranking;
  const auto tau = [&](const char* ranker) { return found.at(ranker).value_or(Ranking{0, 0, NAN}).tau; };
  CHECK(tau("model") > 0.8);
  CHECK(tau("model without hardware") < 0.4);
  CHECK(tau("boosted trees") > 0.8);
  CHECK(tau("random order") == 0);
  CHECK_FALSE(found.at("noise ceiling").has_value());
  CHECK_FALSE(found.at("default heuristic").has_value());
}
