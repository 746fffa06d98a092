#pragma once

// A made-up tuner, whose best tile is the machine's vector width.

#include <cmath>

#include "costmodel/records/records.h"

namespace halograd::test {

inline cost::Pool toy_pool(double lanes, double size, const std::string& type = "blur") {
  cost::Pool pool{
      {{{"name", "cpu" + std::to_string(std::lround(lanes))}, {"lanes", lanes}}, {{"type", type}, {"size", size}}}};
  pool.shape = cost::key_of(pool.task);
  for (const double tile : {1, 2, 4, 8, 16, 32, 64, 128}) {
    for (const double unroll : {1, 2, 3, 4, 5, 6, 7, 8}) {
      for (const std::string order : {"rows", "columns"}) {
        const double penalty = 1 + 0.5 * std::abs(std::log2(tile / lanes)) + 0.3 / unroll + (order == "rows" ? 0 : 0.2);
        pool.trials.push_back({{{"tile", tile}, {"unroll", unroll}, {"order", order}}, 1e-6 * size * penalty});
      }
    }
  }
  return pool;
}

inline std::vector<double> seconds_of(const cost::Pool& pool) {
  std::vector<double> seconds;
  for (const cost::Trial& trial : pool.trials) seconds.push_back(trial.seconds.value_or(INFINITY));
  return seconds;
}

inline std::string records_text(const cost::Pool& pool) {
  std::string text;
  for (const cost::Trial& trial : pool.trials) text += record_text(pool, trial) + "\n";
  return text;
}

} // namespace halograd::test
