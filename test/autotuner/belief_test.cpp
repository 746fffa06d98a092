#include "autotuner/search/belief.h"

#include <catch2/catch.hpp>

using namespace halograd;

namespace {

/// Every default is 0.
cost::Trial trial_of(double tile, double unroll) {
  return {.schedule = {{"tile", tile}, {"unroll", unroll}}, .defaults = {0, 0}};
}

} // namespace

TEST_CASE("a measurement corrects the schedules that share its decisions, and no others") {
  tuning::Belief belief;
  const std::size_t usual = belief.add(trial_of(0, 0), {1, 0});
  const std::size_t measured = belief.add(trial_of(4, 0), {1, 0.1});
  const std::size_t alike = belief.add(trial_of(4, 2), {1, 0.1});
  const std::size_t unlike = belief.add(trial_of(0, 2), {1, 0.1});
  // The machine is three times as slow as the model thinks.
  belief.observe({{usual, 3}, {measured, 2.4}});
  CHECK(belief.seconds(measured) == Approx(2.4).epsilon(0.01));
  CHECK(belief.seconds(unlike) == Approx(3).epsilon(0.01));
  CHECK(belief.seconds(alike) == Approx(2.67).epsilon(0.03));
  CHECK(belief.expected_improvement(alike) > belief.expected_improvement(unlike));
}

TEST_CASE("of schedules that seem equal, the least certain is worth measuring, until one like it is") {
  tuning::Belief belief;
  const std::size_t usual = belief.add(trial_of(0, 0), {1, 0});
  const std::size_t unsure = belief.add(trial_of(4, 0), {1, 0.1});
  const std::size_t its_twin = belief.add(trial_of(4, 0), {1, 0.1});
  const std::size_t surer = belief.add(trial_of(0, 2), {1, 0.08});
  belief.observe({{usual, 1}});
  CHECK(belief.expected_improvement(unsure) > belief.expected_improvement(surer));
  belief.await(unsure);
  CHECK(belief.expected_improvement(its_twin) < belief.expected_improvement(surer));
}

TEST_CASE("a schedule that is surely slow is not worth measuring, however unsure its time is") {
  tuning::Belief belief;
  const std::size_t usual = belief.add({.schedule = {{"tile", 4.0}}, .defaults = {4}}, {1, 0});
  const std::size_t near = belief.add({.schedule = {{"tile", 5.0}}, .defaults = {4}}, {1, 0.04});
  const std::size_t slow = belief.add({.schedule = {{"tile", 1.0}}, .defaults = {4}}, {2, 0.6});
  belief.observe({{usual, 1}});
  CHECK(belief.expected_improvement(near) > 10 * belief.expected_improvement(slow));
}
